"""Reproductions of the experiments of both papers, run by `horizon papers`."""
