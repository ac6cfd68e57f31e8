"""Inputs that do not end. Each feed runs in a thread of its own, and hands over deliveries."""
