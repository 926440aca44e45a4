"""What a walking task needs to know of a robot, worked out from its model alone."""

import math
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
from scipy.optimize import least_squares

from thrust_rl_ros.sim.model import IMU_SITE, RobotModel
from thrust_rl_ros.sim.robot import LONGEST_PHYSICS_STEP
from thrust_rl_ros.sim.stance import Stance
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array

_FOOT_SHARE = 0.15  # Of the robot's height: what ends this close to the lowest point is a foot.
_STRAIGHT = 0.995  # Of a leg's length.
_STRETCH_OF_TWO, _STRETCH_OF_MORE = 0.98, 0.72
_ALONG = 0.9  # The cosine between axes that count as parallel.
_DAMPING_TIME = 0.037  # kd / kp for a leg of 1 m. Times grow with the root of a length.
_STIFFEST = 1.1  # kp / torque limit, where nothing but the motor decides.


@dataclass(frozen=True)
class Leg:
    """`joints` are indices of the robot's, from the base outward. `body` touches the ground with `geoms`."""

    joints: list[int]
    body: int
    geoms: list[int]


class LeggedRobot:
    """A robot's legs, and the pose and the gains with which it stands on them.

    `pose`, `kp` and `kd` follow the robot's joints. `height` is that of the IMU, `base_height` that of the base's
    origin, and `leg_length` the mean of the stretched legs (m). `phases` has each foot's place in the gait.
    """

    def __init__(self, robot: RobotModel) -> None:
        if robot.base is None:
            raise InputError("the robot is fixed to the world, so it cannot walk. Give its base a <freejoint/>.")
        self.robot, model = robot, robot.model
        self._places = np.array([model.joint(name).qposadr[0] for name in robot.joint_names])
        stance = Stance(robot, None, "", [])
        self.pose: Array = stance.data.qpos[self._places].copy()
        self.legs = self._find_legs(stance)
        lengths, stretches = np.transpose([self._length_and_stretch(leg, stance.data) for leg in self.legs])
        self.leg_length = float(lengths.mean())
        self.has_keyframe = robot.keyframe() is not None and stretches.mean() < _STRAIGHT
        if not self.has_keyframe:
            for leg in self.legs:
                self.pose[leg.joints] = self._bent(leg, stance.data)
        self.pose = self.pose.round(2) + 0.0
        stance = Stance(robot, None, "", [], dict(zip(robot.joint_names, self.pose, strict=True)))
        self.legs, data = self._find_legs(stance), stance.data
        self.feet = [self._foot_name(leg) for leg in self.legs]
        floor = stance.lowest_height(self.legs[0].geoms)
        self.height, self.base_height = data.site(IMU_SITE).xpos[2] - floor, data.xpos[robot.base, 2] - floor
        self.mass = float(model.body_subtreemass[robot.base])
        self.phases = _phases(np.array([self._foot(leg, data) for leg in self.legs]))
        self.kp, self.kd = self._gains()

    @property
    def is_biped(self) -> bool:
        """Whether it has to balance."""
        return len(self.legs) == 2

    @property
    def leg_joints(self) -> list[int]:
        """The joints of all legs, in the robot's order."""
        return sorted(joint for leg in self.legs for joint in leg.joints)

    def sideways_joints(self) -> list[int]:
        """Return the joints that spread or twist a leg."""
        return [joint for joint in self.leg_joints if abs(self._axis(joint, self.robot.at_rest)[1]) < _ALONG]

    def _find_legs(self, stance: Stance) -> list[Leg]:
        robot, model = self.robot, self.robot.model
        geoms = stance.lowest_geoms(_FOOT_SHARE * abs(stance.data.site(IMU_SITE).xpos[2]))
        joints: dict[int, list[int]] = {}
        for index, name in enumerate(robot.joint_names[: robot.actuated]):
            joints.setdefault(model.joint(name).bodyid[0], []).append(index)
        legs: dict[int, Leg] = {}
        for geom in sorted(geoms, key=lambda geom: -round(stance.lowest_height([geom]), 3)):
            body = inner = model.geom_bodyid[geom]
            chain: list[int] = []
            while inner != robot.base:
                chain, inner = joints.get(inner, []) + chain, model.body_parentid[inner]
            if chain:  # A waist may carry several legs. Of a leg's geoms, the lowest comes last.
                own = [joint for joint in chain if robot.limbs[joint] == robot.limbs[chain[-1]]]
                legs[own[0]] = Leg(own, body, [each for each in geoms if model.geom_bodyid[each] == body])
        found = [legs[first] for first in sorted(legs)]
        if len(found) < 2 or len(found) % 2 or any(len(leg.joints) < 2 for leg in found):
            raise InputError(
                f"the robot stands on {len(found)} driven limbs, and walking needs pairs of legs with two joints or "
                "more. Give the model a keyframe in which it stands, or write a recipe; see docs/train.md."
            )
        for leg in found:
            if not np.isfinite(robot.position_limits[leg.joints[-1]]).all() and self._rolls(leg, stance.data):
                name = robot.joint_names[leg.joints[-1]]
                raise InputError(f"'{name}' turns a wheel, and this recipe is for feet. Write one; see docs/train.md.")
        return found

    def _rolls(self, leg: Leg, data: Any) -> bool:
        joint = data.joint(self.robot.joint_names[leg.joints[-1]])
        return bool(np.linalg.norm(np.cross(data.geom_xpos[leg.geoms].mean(0) - joint.xanchor, joint.xaxis)) < 0.01)

    def _in_base(self, vector: Array, data: Any) -> Array:
        turned: Array = vector @ data.xmat[self.robot.base].reshape(3, 3)
        return turned

    def _axis(self, joint: int, data: Any) -> Array:
        return self._in_base(data.joint(self.robot.joint_names[joint]).xaxis, data)

    def _foot(self, leg: Leg, data: Any) -> Array:
        return self._in_base(data.geom_xpos[leg.geoms].mean(axis=0) - data.xpos[self.robot.base], data)

    def _pitch_joints(self, leg: Leg, data: Any) -> list[int]:
        return [joint for joint in leg.joints if abs(self._axis(joint, data)[1]) > _ALONG] or leg.joints

    def _outline(self, leg: Leg, data: Any) -> Array:
        """Return the leg from the side (points, 2): its pitch joints, and its foot unless an ankle ends it."""
        joints = [data.joint(self.robot.joint_names[joint]) for joint in self._pitch_joints(leg, data)]
        points = [self._in_base(joint.xanchor - data.xpos[self.robot.base], data) for joint in joints]
        return np.array([*points, self._foot(leg, data)][: max(3, len(points))])[:, ::2]

    def _length_and_stretch(self, leg: Leg, data: Any) -> tuple[float, float]:
        outline = self._outline(leg, data)
        length = float(np.linalg.norm(np.diff(outline, axis=0), axis=1).sum())
        return length, math.dist(outline[0], outline[-1]) / length

    def _bent(self, leg: Leg, start: Any) -> Array:
        """Return the leg's joints with its end below its hip, its knee bent, and the sole of a foot as it was."""
        robot, data, joints = self.robot, mujoco.MjData(self.robot.model), self._pitch_joints(leg, start)
        if len(joints) < 2:
            return self.pose[leg.joints]
        data.qpos[:], pose = start.qpos, self.pose.copy()
        signs = np.sign([self._axis(joint, start)[1] for joint in joints])
        depth = self.leg_length * (_STRETCH_OF_TWO if self.is_biped else _STRETCH_OF_MORE)

        def misfit(angles: Array) -> Array:
            data.qpos[self._places[joints]] = angles
            mujoco.mj_kinematics(robot.model, data)
            outline = self._outline(leg, data)
            pitch = signs @ (angles - self.pose[joints]) if len(joints) > 2 else 0.0
            return np.array([*(outline[-1] - outline[0] + (0.0, depth)), pitch, *(1e-3 * angles)])

        # A biped's knees point forward and others' backward, unless their range allows only the opposite.
        low, high = robot.position_limits[joints].T
        bend = signs * np.append([-0.4, 0.8], np.zeros(len(joints) - 2)) * (1 if self.is_biped else -1)
        guesses = [np.clip(self.pose[joints] + way * bend, low + 1e-3, high - 1e-3) for way in (1, -1)]
        usual, opposite = (least_squares(misfit, guess, bounds=(low, high)) for guess in guesses)
        pose[joints] = opposite.x if usual.cost > opposite.cost + 1e-5 else usual.x
        return pose[leg.joints]

    def _foot_name(self, leg: Leg) -> str:
        model = self.robot.model
        if name := (len(leg.geoms) == 1 and model.geom(leg.geoms[0]).name) or model.body(leg.body).name:
            return str(name)
        raise InputError(f"the foot after '{self.robot.joint_names[leg.joints[-1]]}' has no name. Name its body.")

    def _gains(self) -> tuple[Array, Array]:
        """With an error of a radian, a joint carries twice its leg's share of the weight, at the leg's length."""
        robot = self.robot
        weight = self.mass * np.linalg.norm(robot.model.opt.gravity)
        kp = np.full(len(robot.joint_names), 2 * weight * self.leg_length / len(self.legs))
        is_limited = ~np.isin(np.arange(len(kp)), self.leg_joints) | self.is_biped
        kp = np.where(is_limited, np.minimum(kp, _STIFFEST * robot.torque_limits), kp)
        # More damping than this would shake a light joint, under a driver that holds its torque for a step.
        steadiest = 1 / robot.model.dof_invweight0[robot.dofs] / LONGEST_PHYSICS_STEP
        return kp, np.minimum(kp * _DAMPING_TIME * math.sqrt(self.leg_length), steadiest)


def _phases(feet: Array) -> list[float]:
    """Neighbours along a side, and the two of a pair, step in turn."""
    is_left = feet[:, 1] > feet[:, 1].mean()
    ranks = [int(((feet[:, 0] > foot[0]) & (is_left == left)).sum()) for foot, left in zip(feet, is_left, strict=True)]
    return [(rank + (not left)) % 2 / 2 for rank, left in zip(ranks, is_left, strict=True)]
