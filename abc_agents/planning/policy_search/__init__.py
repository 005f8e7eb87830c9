"""A search for a feedback law in the simulator, and lookahead around that law."""
