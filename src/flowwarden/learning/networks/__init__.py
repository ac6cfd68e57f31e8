"""Neural networks: NumPy runs them, and JAX trains them."""
