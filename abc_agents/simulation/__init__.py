"""Runs simulators, and defines the model and policy protocols that inference, planning and bandit share.

Arrays here hold one row per variable and one column per particle.
"""
