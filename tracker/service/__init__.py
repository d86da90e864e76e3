"""The daemon, and the processes that it supervises."""
