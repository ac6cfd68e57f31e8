"""The typed records that the stages pass on."""
