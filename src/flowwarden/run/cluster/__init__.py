"""Spark only distributes: the readers, summaries, detectors and models are the same as on one machine."""
