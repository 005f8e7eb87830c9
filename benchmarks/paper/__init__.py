"""Experiments for the ABC paper."""
