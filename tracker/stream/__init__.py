"""ZeroMQ transport: published fixes, received gyro rates, and snapshots for auxiliary processes."""
