"""Textbook models of four measured records: the default posterior beside least squares."""
