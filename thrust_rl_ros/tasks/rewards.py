"""Rewards. Positional parameters name the signals that one needs, and keyword parameters are set in the recipe.

Each takes arrays with one row for each robot and returns one value for each. Vectors are in the body frame. Those that
measure a fault grow with it, and take a negative weight.

Each signal is (robots, size), in SI units and the body frame: see contract/signals.py. Each result is (robots,).
"""

import numpy as np
from pydantic import PositiveFloat

from thrust_rl_ros.utils.types import Array


def _squared(values: Array) -> Array:
    lengths: Array = np.einsum("ij,ij->i", values, values, dtype=np.float64)
    return lengths


def _closeness(error: Array, width: float) -> Array:
    return np.exp(_squared(error) / -(width * width))


def alive(step: Array) -> Array:
    """1 for every step."""
    return np.ones(len(step))


def track_linear_velocity(command: Array, linear_velocity: Array, *, width: PositiveFloat = 0.5) -> Array:
    """1 at the commanded forward and sideways speed, and 1/e at an error of `width`."""
    return _closeness(command[:, :2] - linear_velocity[:, :2], width)


def track_turn_rate(command: Array, angular_velocity: Array, *, width: PositiveFloat = 0.5) -> Array:
    """1 at the commanded yaw rate, and 1/e at an error of `width`."""
    return _closeness(command[:, 2:] - angular_velocity[:, 2:], width)


def hold_pose(joint_offset: Array, *, width: PositiveFloat = 0.5) -> Array:
    """1 in the default position, and 1/e at a distance of `width`."""
    return _closeness(joint_offset, width)


def gait_contact(foot_contact: Array, swing: Array) -> Array:
    """The share of feet that are on the ground, or off it, when the gait says so."""
    agreeing: Array = np.mean((foot_contact > 0) != (swing > 0), axis=1)
    return agreeing


def gait_height(foot_height: Array, swing: Array, *, height: float = 0.08, width: PositiveFloat = 0.06) -> Array:
    """1 if every foot follows an arc of `height`, and 1/e at an error of `width`."""
    return _closeness(foot_height - height * swing, width)


def gait_clearance(
    foot_height: Array, ground_rise: Array, swing: Array, *, height: float = 0.08, width: PositiveFloat = 0.04
) -> Array:
    """Like `gait_height`, over the highest ground near each foot. It is their mean, and 1/2 at an error of `width`."""
    error = (foot_height - height * swing - ground_rise * np.minimum(2 * swing, 1.0)) / width
    # It falls slowly, so a foot that is far off still learns.
    nearness: Array = np.mean(1 / (1 + error * error), axis=1)
    return nearness


def air_time(air_time: Array, foot_contact: Array, command: Array, *, seconds: float = 0.25) -> Array:
    """For each foot that lands, how much longer than `seconds` it was in the air; 0 while the command is zero."""
    extra: Array = ((air_time - seconds) * (air_time > 0) * foot_contact).sum(axis=1) * command.any(axis=1)
    return extra


def landing_force(foot_force: Array, air_time: Array) -> Array:
    """The summed force on the feet that have landed in this step."""
    force: Array = (foot_force * (air_time > 0)).sum(axis=1)
    return force


def reach(command: Array, site_position: Array, *, width: PositiveFloat = 0.1) -> Array:
    """1 with the site at its goal, and 1/e at a distance of `width`."""
    return _closeness(command[:, :3] - site_position, width)


def goal_distance(command: Array, site_position: Array) -> Array:
    """The distance of the site from its goal."""
    return np.sqrt(_squared(command[:, :3] - site_position))


def vertical_speed(linear_velocity: Array) -> Array:
    """The squared vertical speed."""
    return _squared(linear_velocity[:, 2:])


def roll_pitch_rate(angular_velocity: Array) -> Array:
    """The squared roll and pitch rates."""
    return _squared(angular_velocity[:, :2])


def tilt(projected_gravity: Array) -> Array:
    """The squared sine of the tilt."""
    return _squared(projected_gravity[:, :2])


def height_error(base_height: Array, *, height: float) -> Array:
    """The squared distance of the base from `height`."""
    return _squared(base_height - height)


def joint_deviation(joint_offset: Array) -> Array:
    """The squared distance from the default position."""
    return _squared(joint_offset)


def joint_speed(joint_velocity: Array) -> Array:
    """The squared joint speeds."""
    return _squared(joint_velocity)


def effort(joint_effort: Array) -> Array:
    """The squared torques."""
    return _squared(joint_effort)


def joint_limit(joint_clearance: Array, *, margin: float = 0.1) -> Array:
    """How far the joints are into the last `margin` of their range."""
    depth: Array = np.maximum(margin - joint_clearance, 0.0).sum(axis=1)
    return depth


def action_change(action: Array, last_action: Array) -> Array:
    """The squared change of the action."""
    return _squared(action - last_action)


def standing_motion(command: Array, joint_velocity: Array) -> Array:
    """The summed joint speeds while the command is zero."""
    motion: Array = np.abs(joint_velocity).sum(axis=1) * ~command.any(axis=1)
    return motion


def foot_slip(foot_contact: Array, foot_speed: Array) -> Array:
    """The squared speed of the feet that touch the ground."""
    return _squared(foot_speed * foot_contact)


def collision(body_contact: Array) -> Array:
    """1 while anything but a foot touches."""
    return body_contact[:, 0]
