"""One file a firewall."""
