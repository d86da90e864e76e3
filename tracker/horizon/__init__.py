"""Frame in, Fix out, with no clock and no global state. Only the constructor reads files: the model and the mask."""
