"""Models of Gymnasium's classic control tasks. Parameters carry the names of the envs' attributes."""

from abc_envs.classic import acrobot, cartpole, mountain_car, pendulum
from abc_envs.classic.no_velocity import NO_VELOCITY_MODELS

CLASSIC_MODELS = {
    "Acrobot-v1": acrobot.SIMULATOR,
    "CartPole-v1": cartpole.SIMULATOR,
    "MountainCar-v0": mountain_car.DISCRETE,
    "MountainCarContinuous-v0": mountain_car.CONTINUOUS,
    "Pendulum-v1": pendulum.SIMULATOR,
    **NO_VELOCITY_MODELS,
}
