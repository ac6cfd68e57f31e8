"""The pages of the console and the report: what they ask the state, and how they show it."""
