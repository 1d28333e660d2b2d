"""The loop, what bounds it, and the drivers that connect it to a model."""
