"""Finds the parameters that explain the real steps best."""
