"""Changes to Keras itself. Each module applies its own when it is imported."""
