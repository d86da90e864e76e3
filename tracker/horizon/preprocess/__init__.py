"""From a frame to the working image and its cell statistics."""
