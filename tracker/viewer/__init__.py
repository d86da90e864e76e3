"""The live view: a web page that watches a running service, from a process of its own."""
