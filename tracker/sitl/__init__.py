"""Closed-loop simulation: a `scenario` upsets the `aircraft`, a sensor observes it, and a controller recovers it."""
