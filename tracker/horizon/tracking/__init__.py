"""From measurements over time to a Fix."""
