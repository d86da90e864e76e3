"""Wedgelets and their multiscale geometry model, on the dictionary, moments and pruning of the MLDA tree."""
