"""Clusterers, as scikit-learn estimators whose result is a data-only stage."""
