"""How a schema is shown to a model, in a prompt and on the wire."""
