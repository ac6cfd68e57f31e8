"""One network's normal, learned without labels, and the departures from it."""
