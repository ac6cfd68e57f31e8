"""Flow batches to a named float32 matrix."""
