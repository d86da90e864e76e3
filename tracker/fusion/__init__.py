"""Several cameras in, one stream out: `estimates` aligns and averages, `voting` rejects, and `service` does the I/O."""
