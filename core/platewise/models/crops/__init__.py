"""Single-cell crops, and the base classes of the models that use them."""
