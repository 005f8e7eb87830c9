"""Both agents against Stable-Baselines3: see docs/benchmarks.md and `python -m benchmarks --help`."""
