"""The store of contacts, by day."""
