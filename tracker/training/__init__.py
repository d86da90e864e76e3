"""Fitting a model to labelled frames and simulated ones, and scoring it."""
