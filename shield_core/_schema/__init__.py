"""A caller's schema in one normal form, and questions about its shape."""
