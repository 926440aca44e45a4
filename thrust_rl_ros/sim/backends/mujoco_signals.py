"""From MuJoCo's state and sensors to the signals of contract/signals.py."""

import math

import numpy as np

from thrust_rl_ros.sim.backends.mujoco_model import BatchModel
from thrust_rl_ros.sim.model import IMU_SITE
from thrust_rl_ros.sim.task import RobotTask
from thrust_rl_ros.utils.types import Array, ToDevice

_NEAR_A_FOOT = 0.15 * np.array([[math.cos(turn * math.pi / 4), math.sin(turn * math.pi / 4)] for turn in range(8)])


class SignalReader:
    """Reads the live arrays of an engine, each with a row for every robot.

    The signals of feet, contacts, sites, effort and acceleration are one physics step old.
    """

    def __init__(self, task: RobotTask, built: BatchModel, live: dict[str, Array], to_device: ToDevice) -> None:
        """`live` has `qpos`, `qvel`, `sensordata` and `actuator_force`."""
        self._task, self._live, model = task, live, built.model
        self._sensed = {group: live["sensordata"][:, columns] for group, columns in built.columns.items()}
        self._positions, self._speeds = built.positions, built.speeds
        if task.robot.base is not None:
            self._ground = task.scene.ground.on(to_device)
            self._pose, self._twist = live["qpos"][:, built.base_pose], live["qvel"][:, built.base_twist]
            # angular_velocity @ this is the IMU's speed about the base's origin.
            self._lever = np.cross(np.eye(3), model.site(IMU_SITE).pos)
        # Each foot's time in the air, and whether that has ended.
        self._flights = to_device(np.zeros((len(live["qpos"]), 2, len(task.stance.feet))))

    def state_arrays(self) -> list[Array]:
        """Return what one step hands to the next."""
        return [self._flights] if "air_time" in self._task.needs else []

    def reset(self, robots: Array) -> None:
        """Begin these robots' episodes."""
        for array in self.state_arrays():
            array[robots] = 0.0

    def advance(self) -> None:
        """Take note that a control period has passed."""
        if "air_time" in self._task.needs:
            is_down, flights = self._sensed["foot_contact"] > 0, self._flights
            flights[:, 0] = flights[:, 0] * (1 - flights[:, 1]) + self._task.spec.control_dt * ~is_down
            flights[:, 1] = is_down

    def read(self) -> dict[str, Array]:
        """Return new arrays."""
        live, sensed = self._live, self._sensed
        signals = {
            "joint_position": live["qpos"][:, self._positions],
            "joint_velocity": live["qvel"][:, self._speeds],
            "joint_effort": live["actuator_force"].copy(),
        }
        signals |= {name: sensed[name].copy() for name in ("linear_acceleration", "site_position") if name in sensed}
        if self._task.robot.base is None:
            return signals
        pose = self._pose
        orientation, spin = pose[:, [4, 5, 6, 3]], self._twist[:, 3:].copy()
        # v + 2 u x (u x v - w v) turns v by the inverse of the quaternion (u, w).
        velocity, axis = self._twist[:, :3], orientation[:, :3]
        velocity = velocity + 2 * _cross(axis, _cross(axis, velocity) - orientation[:, 3:] * velocity)
        signals |= {
            "orientation": orientation,
            "angular_velocity": spin,
            "linear_velocity": velocity + spin @ self._lever,
            "base_height": pose[:, 2:3] - self._ground.height(pose[:, 0:1], pose[:, 1:2]),
        }
        return signals | self._of_feet() if "foot_contact" in sensed else signals

    def scan(self, points: Array) -> Array:
        """Return how far each base is above the ground at `points` (points, 2) of its level frame."""
        return self._ground.scan(points, self._pose[:, :3], self._pose[:, [4, 5, 6, 3]])

    def _of_feet(self) -> dict[str, Array]:
        sensed, needs = self._sensed, self._task.needs
        x, y, z = (sensed["foot_position"][:, axis::3] for axis in range(3))
        below = self._ground.height(x, y)
        signals = {
            "foot_contact": np.minimum(sensed["foot_contact"], 1.0),
            "foot_height": z - below - self._task.stance.rest_heights,
        }
        if "ground_rise" in needs:
            around = self._ground.height(x[..., None] + _NEAR_A_FOOT[:, 0], y[..., None] + _NEAR_A_FOOT[:, 1])
            signals["ground_rise"] = 0 * z if self._ground.is_flat else np.maximum(around.max(axis=2) - below, 0.0)
        if "air_time" in needs:
            signals["air_time"] = self._flights[:, 0].copy()
        if "foot_velocity" in sensed:
            signals["foot_speed"] = np.hypot(sensed["foot_velocity"][:, 0::3], sensed["foot_velocity"][:, 1::3])
        if "foot_force" in sensed:
            signals["foot_force"] = np.linalg.norm(sensed["foot_force"].reshape(len(z), -1, 3), axis=2)
        if "any_contact" in sensed:
            others = sensed["any_contact"] - sensed["foot_contact"].sum(axis=1, keepdims=True)
            signals["body_contact"] = np.minimum(np.maximum(others, 0.0), 1.0)
        return signals


def _cross(left: Array, right: Array) -> Array:
    """numpy's own takes longer to check its arguments."""
    product: Array = left[:, [1, 2, 0]] * right[:, [2, 0, 1]] - left[:, [2, 0, 1]] * right[:, [1, 2, 0]]
    return product
