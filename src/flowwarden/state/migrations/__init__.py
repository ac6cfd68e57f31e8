"""Steps from each released format to the next: a script for the tables, and functions for the stored frames."""
