"""Frame-to-frame motion of the working image, and the checks that it allows."""
