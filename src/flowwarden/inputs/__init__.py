"""Bytes to flow batches, one file a format."""
