"""Reading one reply from end to end: extract, validate, and choose among the candidates."""
