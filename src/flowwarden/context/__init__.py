"""What is known of the network, beyond any one contact."""
