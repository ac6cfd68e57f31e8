"""The flow schema and what every later stage shares: addresses, labels, locality and pairing."""
