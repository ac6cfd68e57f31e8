"""Timings and scoreboards. Run each as `python -m benchmarks.NAME`."""
