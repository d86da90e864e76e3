"""One self-contained HTML page about one or more replays. Its size does not depend on their length."""
