"""Asking again: the feedback, and asking for part of a value."""
