"""The recipes `walk` and `climb`, which are worked out from a robot's model.

Their figures are those that suit a quadruped of 0.3 m, scaled by the robot's size, weight and motors.
"""

import math
from typing import Any

import numpy as np

from thrust_rl_ros.sim.legs import LeggedRobot
from thrust_rl_ros.sim.symmetry import find_symmetry
from thrust_rl_ros.sim.task import RobotTask, load_task_robot
from thrust_rl_ros.tasks.spec import TaskSpec
from thrust_rl_ros.utils.errors import InputError, error_context, listed
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.validation import validate

_CONTROL_DT = 0.02
_USUAL_HEIGHT, _USUAL_KP, _USUAL_TOP_SPEED = 0.31, 25.0, 30.0


def walking_recipe(robot: str, climbs: bool) -> tuple[dict[str, Any], list[str]]:
    """Return the recipe, and what was worked out in words."""
    model = load_task_robot(robot)
    with error_context(model.path):
        legged = LeggedRobot(model)
        task = {"robot": robot, **_task(legged)}
        if climbs:
            _add_terrain(task, legged)
        checked, asymmetry = RobotTask(validate(TaskSpec, task)), ""
    try:
        find_symmetry(checked)
    except InputError as error:
        asymmetry = str(error).partition(". ")[0]
    learning = {"rollout_steps": 24, "batch_size": 1536, "epochs": 3, "learning_rate": 1e-3, "discount": 0.98}
    recipe = {
        "algorithm": "ppo",
        "steps": 10_000_000 if climbs else 8_000_000 if legged.is_biped else 5_000_000,
        "num_envs": 256,
        "threads": 2,
        "network": {"hidden": [128, 128], "activation": "elu"},
        "ppo": learning | {"entropy_weight": 0.003, "initial_std": 0.6, "mirror": not asymmetry},
        "validation": {"times": 6, "episodes": 128, "test_episodes": 256},
        "task": task,
    }
    return recipe, _in_words(legged, task, asymmetry)


def _task(legged: LeggedRobot) -> dict[str, Any]:
    height, feet = legged.height, legged.feet
    speed = min(1.0, math.sqrt(height / _USUAL_HEIGHT))
    spans = {"forward": [-0.65, 1.15], "sideways": [-0.55, 0.55], "turn": [-1.25, 1.25]}
    if legged.is_biped:
        spans = {"forward": [-0.6, 1.0], "sideways": [-0.4, 0.4], "turn": [-0.8, 0.8]}
    spread = 0.5 if legged.is_biped else 1.0
    return {
        "physics_dt": 0.01,
        "self_collisions": legged.is_biped,  # Only a biped's legs come near each other.
        "policy": _policy(legged),
        "commands": {name: _brief(speed * np.array(span)) for name, span in spans.items()}
        | {"seconds": [2, 6], "zero_share": 0.2},
        "feet": feet,
        "gait": {"offsets": legged.phases, "swing_share": 0.42 if legged.is_biped else 0.5},
        "rewards": _rewards(legged),
        "floor_rewards": True,
        "terminations": {
            "tilted": {"angle": 0.8 if legged.is_biped else 1.0},
            "too_low": {"height": _brief(legged.base_height - (0.3 if legged.is_biped else 0.58) * height)},
        },
        "privileged": ["linear_velocity", "angular_velocity", "base_height", "foot_contact", "foot_height", "dynamics"],
        "start": {"joint_position": 0.15 * spread, "joint_velocity": 0.5 * spread},
        "randomise": {
            "mass": [0.85, 1.15],
            "payload": _brief([-0.25 * legged.robot.model.body_mass[legged.robot.base], 0.15 * spread * legged.mass]),
            "centre_of_mass": 0.02,
            "friction": [0.4, 1.25],
            "motor_strength": [0.85, 1.15],
            "kp": [0.9, 1.1],
            "kd": [0.8, 1.2],
            "encoder_zero": 0.02,
            "delay": [0, 0.03],
            "push": 0.6 * spread,
            "noise": {"joint_position": 0.01, "joint_velocity": 1.0, "orientation": 0.02, "angular_velocity": 0.1},
        },
    }


def _policy(legged: LeggedRobot) -> dict[str, Any]:
    robot = legged.robot
    names = robot.joint_names[: robot.actuated]
    pose, kp, kd = (values[: len(names)] for values in (legged.pose, legged.kp, legged.kd))
    legs = _names(legged, legged.leg_joints)
    of_legs = {} if legs == names else {"joints": legs}
    period = _whole_steps((0.5 if legged.is_biped else 0.4) * math.sqrt(legged.height / _USUAL_HEIGHT))
    # A biped keeps its balance by stepping, also on the spot.
    clock = {"period": period} | ({} if legged.is_biped else {"standing_below": 0.05})
    holding = {"kp": _brief(2 * kp), "kd": _brief(2 * kd)}
    policy: dict[str, Any] = {
        "control_dt": _CONTROL_DT,
        "joint_names": names,
        "default_position": pose.tolist(),
        "kp": _brief(kp),
        "kd": _brief(kd),
        "observation": [
            {"term": "angular_velocity", "scale": 0.25, "history_length": 3},
            {"term": "projected_gravity", "history_length": 3},
            {"term": "command"},
            {"term": "joint_position", "params": of_legs, "history_length": 3},
            {"term": "joint_velocity", "params": of_legs, "scale": 0.05, "history_length": 3},
            {"term": "last_action", "history_length": 3},
            {"term": "gait_phase", "params": clock},
        ],
        "action": {"scale": 0.25, **of_legs},
        "limits": {"target_rate": 100, "action": 12, "tilt": 1.0},
        "stand": {"position": pose.tolist(), **holding},
        "damping_kd": _brief(2 * kd),
    }
    if robot.velocity_limits(names) is None:
        policy["limits"]["velocity"] = _USUAL_TOP_SPEED
    if "lie" in (robot.model.key(key).name for key in range(robot.model.nkey)):
        lying = robot.posed("lie")
        policy["lie"] = {"position": [float(lying.joint(name).qpos[0]) for name in names], **holding}
    return policy


def _rewards(legged: LeggedRobot) -> dict[str, Any]:
    height, legs = legged.height, _names(legged, legged.leg_joints)
    lift = (0.1 if legged.is_biped else 0.26) * height
    rewards = {
        "track_linear_velocity": {"weight": 2, "width": 0.5},
        "track_linear_velocity_finely": {"term": "track_linear_velocity", "weight": 1.5, "width": 0.18},
        "track_turn_rate": {"weight": 1.5, "width": 0.5},
        "track_turn_rate_finely": {"term": "track_turn_rate", "weight": 0.5, "width": 0.2},
        "alive": 2,
        "gait_contact": 2 if legged.is_biped else 1.25,
        "gait_clearance": {"weight": 3, "height": _brief(lift), "width": _brief(lift / 2)},
        "vertical_speed": -1,
        "roll_pitch_rate": -0.03,
        "tilt": -5,
        "height_error": {
            "weight": _brief(-30 * (_USUAL_HEIGHT / height) ** 2),
            "height": _brief(legged.base_height - (0.02 if legged.is_biped else 0.07) * height),
        },
        "joint_deviation": -0.1,
        "joint_limit": {"weight": -5, "joints": legs},
        "action_change": -0.06,
        "effort": _brief(-2e-4 * (_USUAL_KP / legged.kp[legged.leg_joints].mean()) ** 2),
        "foot_slip": -0.1,
        "collision": -1,
    }
    if sideways := _names(legged, legged.sideways_joints()):
        rewards["leg_spread"] = {
            "term": "joint_deviation",
            "weight": -1 if legged.is_biped else -0.5,
            "joints": sideways,
        }
    return rewards if legged.is_biped else rewards | {"standing_motion": -0.02}


def _add_terrain(task: dict[str, Any], legged: LeggedRobot) -> None:
    """Steps reach a share of the legs' length. The policy sees the ground, and may tilt and bob as that demands."""
    step, cell = (0.25 if legged.is_biped else 0.5) * legged.leg_length, round(0.2 * legged.leg_length, 2)
    kinds = ["stairs", "stairs", "slope", "rough"]
    task["terrain"] = {"kinds": kinds, "step_height": _brief(step), "roughness": _brief(step / 2)}
    task["episode_seconds"] = 10
    scan = {"size": _brief([12 * cell, 4 * cell]), "resolution": cell, "centre": [cell, 0]}
    scan["offset"] = _brief(legged.base_height)
    # Higher steps take longer, and larger moves of the joints.
    clock = task["policy"]["observation"][-1]["params"]
    clock["period"] = _whole_steps(clock["period"] * (1.0 if legged.is_biped else 1.2))
    task["policy"]["action"]["scale"] = 0.35
    task["policy"]["observation"].append({"term": "height_scan", "params": scan, "clip": [-1, 1]})
    task["randomise"]["noise"]["height_scan"] = 0.01
    task["privileged"].append("ground_rise")
    rewards = task["rewards"]
    lift = 1.25 * rewards["gait_clearance"]["height"]
    rewards["gait_clearance"] = {"weight": 4, "height": _brief(lift), "width": _brief(lift / 2)}
    rewards["height_error"]["weight"] = _brief(rewards["height_error"]["weight"] / 3)
    rewards |= {"tilt": -1, "vertical_speed": -0.5, "joint_deviation": -0.05}


def _in_words(legged: LeggedRobot, task: dict[str, Any], asymmetry: str) -> list[str]:
    def span(values: Array) -> str:
        return " to ".join(dict.fromkeys(f"{value:.3g}" for value in (values.min(), values.max())))

    legs, first = legged.leg_joints, legged.legs[0].joints
    pose = ", ".join(f"{name} {angle:g}" for name, angle in zip(_names(legged, first), legged.pose[first], strict=True))
    clock = next(term for term in task["policy"]["observation"] if term["term"] == "gait_phase")
    held = [name for name in task["policy"]["joint_names"] if name not in _names(legged, legs)]
    phases = ", ".join(f"{phase:g}" for phase in legged.phases)
    lines = {
        "Feet": listed(legged.feet, 8),
        "Stance": f"{'the keyframe' if legged.has_keyframe else 'knees bent, feet below the hips'}; first leg: {pose}",
        "Height": f"{legged.base_height:.2f} m, with {legged.mass:.3g} kg",
        "Gains": f"kp {span(legged.kp[legs])}, kd {span(legged.kd[legs])}",
        "Held still": listed(held),
        "Gait": f"a period of {clock['params']['period']:g} s, with the feet at {phases} of it",
        "Symmetry": f"not used, because {asymmetry}" if asymmetry else "left and right mirror each other",
        "Terrain": f"steps of up to {task['terrain']['step_height']:g} m" if "terrain" in task else "",
        "Rewards": ", ".join(task["rewards"]),
    }
    return [f"{title}: {text}." for title, text in lines.items() if text]


def _names(legged: LeggedRobot, joints: list[int]) -> list[str]:
    return [legged.robot.joint_names[joint] for joint in joints]


def _whole_steps(period: float) -> float:
    """Return the nearest period whose halves are whole control steps."""
    return round(round(period / 2 / _CONTROL_DT) * 2 * _CONTROL_DT, 6)


def _brief(values: Any) -> Any:
    """Return a number, or a list of them, with three digits."""
    return [_brief(value) for value in values] if np.ndim(values) else float(f"{values:.3g}") + 0.0
