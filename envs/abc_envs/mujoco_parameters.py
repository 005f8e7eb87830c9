"""The physical constants of a MuJoCo model, as parameters with names."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import mujoco

from abc_envs.prior import Prior


class Parameter(NamedTuple):
    """A value in a model, and how to change it in that model or in a copy."""

    usual: float
    put: Callable[[Any, float], None]


def parameters(model: Any) -> dict[str, Parameter]:
    """By name. Masses come before inertias, so that a named inertia has the last word."""
    return {
        re.sub(r"\W", "_", name): Parameter(float(usual), put) for name, usual, put in _each_parameter(model)
    }


def set_physics(model: Any, data: Any, known: Mapping[str, Parameter], physics: Mapping[str, float]) -> None:
    """Change a model that has the `known` parameters. `data` is used as scratch space."""
    if not known.keys() >= physics.keys():
        Prior(dict.fromkeys(known, 0.0)).check_names(physics)
    for name, parameter in known.items():
        if name in physics:
            parameter.put(model, physics[name])
    mujoco.mj_setConst(model, data)  # subtree masses, and the constraint solver's weights


def _each_parameter(model: Any) -> Iterator[tuple[str, float, Callable[[Any, float], None]]]:
    bodies = [model.body(i) for i in range(1, model.nbody)]
    for body in bodies:
        yield f"mass_{body.name or body.id}", body.mass[0], partial(_put_mass, body.id)
    for kind in "damping", "armature", "frictionloss":
        for joint in map(model.joint, range(model.njnt)):
            values, first = getattr(joint, kind), joint.dofadr[0]
            place = slice(first, first + len(values))
            yield f"{kind}_{joint.name or joint.id}", values[0], partial(_put, f"dof_{kind}", place)
    for body in bodies:
        if body.inertia.any():
            yield f"inertia_{body.name or body.id}", body.inertia.max(), partial(_put_inertia, body.id)
    for geom in map(model.geom, range(model.ngeom)):
        yield (
            f"friction_{geom.name or geom.id}",
            geom.friction[0],
            partial(_put, "geom_friction", (geom.id, 0)),
        )
    for i in range(len(model.actuator_trntype)):
        name, gain, (_, by_length, by_speed) = (
            _actuator_name(model, i),
            model.actuator_gainprm[i, 0],
            model.actuator_biasprm[i, :3],
        )
        yield f"gear_{name}", model.actuator(i).gear[0], partial(_put_gear, i)
        if model.actuator_biastype[i] != mujoco.mjtBias.mjBIAS_AFFINE or not gain:
            continue
        if by_length == -gain:  # a position servo
            yield f"kp_{name}", gain, partial(_put_servo_gain, i, 1)
            yield f"kv_{name}", abs(by_speed), partial(_put_servo_damping, i)
        elif by_speed == -gain and not by_length:  # a velocity servo
            yield f"kv_{name}", gain, partial(_put_servo_gain, i, 2)


def _actuator_name(model: Any, i: int) -> str:
    """Gymnasium's are mostly unnamed, and go by the joint that they drive."""
    on_joint = model.actuator_trntype[i] == mujoco.mjtTrn.mjTRN_JOINT
    joint = model.joint(model.actuator_trnid[i, 0]).name if on_joint else ""
    return model.actuator(i).name or joint or str(i)


def _put(field: str, place: Any, model: Any, value: float) -> None:
    getattr(model, field)[place] = value


def _put_mass(body: int, model: Any, mass: float) -> None:
    if model.body_mass[body] > 0:  # the same shape in another material
        model.body_inertia[body] *= mass / model.body_mass[body]
    model.body_mass[body] = mass


def _put_inertia(body: int, model: Any, largest: float) -> None:
    model.body_inertia[body] *= largest / model.body_inertia[body].max()


def _put_gear(actuator: int, model: Any, gear: float) -> None:
    model.actuator(actuator).gear[0] = gear


def _put_servo_gain(actuator: int, term: int, model: Any, gain: float) -> None:
    """The force is `gain * (control - length or speed)`, which MuJoCo keeps as two terms."""
    model.actuator_gainprm[actuator, 0], model.actuator_biasprm[actuator, term] = gain, -gain


def _put_servo_damping(actuator: int, model: Any, damping: float) -> None:
    model.actuator_biasprm[actuator, 2] = -damping
