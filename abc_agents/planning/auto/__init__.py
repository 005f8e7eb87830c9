"""The default planner, which chooses among the others."""
