"""Setting the camera up on the aircraft: its lens, its mount, and a mask for what it should ignore."""
