"""Differential equations as a step function: adaptive, safe for stiff systems, and vectorised."""
