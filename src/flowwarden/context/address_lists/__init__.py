"""Reading the address lists that users and feeds write. What they list gets blocked, so nothing is guessed."""
