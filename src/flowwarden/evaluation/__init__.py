"""Splits, measures and the papers' experiments."""
