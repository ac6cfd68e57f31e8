"""Tables that may be larger than memory."""
