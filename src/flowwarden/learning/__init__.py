"""Building blocks that the methods compose."""
