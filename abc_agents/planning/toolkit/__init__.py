"""What planners share: cases to plan for, a model's scales and payoffs, safe steps and trials."""
