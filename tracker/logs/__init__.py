"""Flight logs: attitudes for `--truth` and gyro rates for `--gyro-log`. `files.py` is the entry point."""
