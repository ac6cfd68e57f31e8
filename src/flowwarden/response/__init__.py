"""Blocking: a policy decides, and an enforcer carries it out."""
