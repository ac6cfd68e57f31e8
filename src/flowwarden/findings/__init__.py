"""The finding, and how findings are ranked."""
