"""Iterative LQR, and the fixed law that it settles into."""
