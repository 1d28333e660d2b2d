"""Each vendor's facts, once, for both frameworks."""
