"""The state folder: one SQLite database that watch, detect, blocks and the console share."""
