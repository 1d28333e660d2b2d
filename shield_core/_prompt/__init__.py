"""What a model is told: instructions, examples and feedback."""
