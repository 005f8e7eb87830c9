"""The parts of `BCRActorCritic`: a critic that plays a bandit, and pools of policies for its levers."""
