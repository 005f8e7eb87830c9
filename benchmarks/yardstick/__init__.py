"""Unfamiliar systems that nothing was tuned to, and how the default agent does on them."""
