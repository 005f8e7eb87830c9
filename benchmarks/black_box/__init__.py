"""Gymnasium envs as simulators: calibration, control, LunarLander and timings."""
