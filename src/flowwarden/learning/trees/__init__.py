"""Decision trees: one form and one scorer for every kind."""
