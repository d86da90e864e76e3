"""Video sources: files, cameras, streams and pipes, and the process that drains them."""
