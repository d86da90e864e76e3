"""`python -m tracker` is the `horizon` command."""

from tracker.cli import main

main()
