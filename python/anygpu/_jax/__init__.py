"""JAX on our device. `plugin` is the entry point."""
