"""Measures BCRActorCritic. Run each as `python -m benchmarks.bandit.<name>`; docs/bcr.md has the results."""
