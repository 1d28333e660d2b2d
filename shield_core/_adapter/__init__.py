"""The one door: all that an adapter may import beside the public names."""
