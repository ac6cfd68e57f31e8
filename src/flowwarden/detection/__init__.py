"""Behaviours, judged on mergeable window summaries."""
