"""mjlab's params/env.yaml, which holds the same facts as Isaac Lab's in other places."""

from typing import Any

from pydantic import BaseModel

from thrust_rl_ros.utils.validation import validate
from thrust_rl_ros.utils.yaml_io import Tagged

_SENSORS = {"lin_vel": "base_lin_vel", "ang_vel": "base_ang_vel", "lin_acc": "imu_lin_acc"}


class _Motors(BaseModel):
    actuators: list[dict[str, Any]] = []


class _Entity(BaseModel):
    init_state: dict[str, Any] = {}
    articulation: _Motors | None = None


class _Entities(BaseModel):
    entities: dict[str, _Entity]


class _Group(BaseModel, extra="allow"):
    terms: dict[str, dict[str, Any] | None]


class _MjlabEnv(BaseModel):
    scene: _Entities
    sim: dict[str, Any] = {}
    observations: dict[str, _Group | None] = {}
    actions: dict[str, dict[str, Any]] = {}
    terminations: dict[str, dict[str, Any] | None] = {}


def is_mjlabs(document: dict[str, Any]) -> bool:
    """Return whether an env.yaml is mjlab's."""
    return isinstance(document.get("scene"), dict) and "entities" in document["scene"]


def in_isaac_form(document: dict[str, Any]) -> dict[str, Any]:
    """Return the same settings as Isaac Lab would have written them."""
    env = validate(_MjlabEnv, document)
    groups = {
        name: (group.model_extra or {}) | {label: _term(term) for label, term in group.terms.items() if term}
        for name, group in env.observations.items()
        if group
    }
    physics = env.sim.get("mujoco")
    return document | {
        "sim": {"dt": physics.get("timestep", 0.0) if isinstance(physics, dict) else 0.0},
        "scene": {name: _robot(entity) for name, entity in env.scene.entities.items()},
        "observations": {"policy": groups.get("actor")} | groups,
        "actions": {name: _action(action) for name, action in env.actions.items()},
        "terminations": {name: _term(term) for name, term in env.terminations.items() if term},
    }


def _robot(entity: _Entity) -> dict[str, Any]:
    pose, motors = entity.init_state.get("joint_pos"), entity.articulation.actuators if entity.articulation else []
    return {
        # Here the first pattern that matches holds.
        "init_state": {"joint_pos": dict(reversed(pose.items())) if isinstance(pose, dict) else {}},
        "actuators": {
            str(place): {"joint_names_expr": motor.get("target_names_expr")} | motor
            for place, motor in enumerate(motors)
        },
    }


def _term(term: dict[str, Any]) -> dict[str, Any]:
    function = term.get("func")
    path = function.tag.rpartition(":")[2] if isinstance(function, Tagged) else str(function)
    params = dict(term["params"]) if isinstance(term.get("params"), dict) else {}
    if path.endswith(".builtin_sensor"):
        sensor = str(params.pop("sensor_name", ""))
        path = next((f"mjlab.{name}" for ending, name in _SENSORS.items() if sensor.endswith(ending)), path)
    params.pop("biased", None)  # An error of the encoders, which a real robot has of its own.
    return term | {"func": path, "params": params}


def _action(action: dict[str, Any]) -> dict[str, Any]:
    """The file does not name an action's class, and mjlab's exporter takes only this one."""
    own = {key: action[key] for key in ("scale", "offset", "clip", "use_default_offset") if key in action}
    names = action.get("actuator_names")
    return own | {
        "class_type": "JointPositionAction",
        "joint_names": names,
        "asset_name": action.get("entity_name", "robot"),
    }
