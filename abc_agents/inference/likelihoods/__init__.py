"""How well candidate parameters explain the real steps, as errors with their expected sizes."""
