"""Records to flows, and flows to contacts."""
