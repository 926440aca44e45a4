"""How a robot stands at the start of an episode, and on what."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.sim.shapes import fixed_geoms, solid_geoms
from thrust_rl_ros.utils.errors import InputError, did_you_mean
from thrust_rl_ros.utils.types import Array

_FAR = 10.0
_HIGHEST_ANKLE = 0.1
_LEVEL = 0.003  # Geoms that are this close to the lowest one touch down with it.


@dataclass(frozen=True)
class Foot:
    """A geom, or a body with all that hangs from it. `place` is where it starts.

    That of a body is its origin or, if that is as far up as a knee, its lowest geom. Then `tip` is that geom.
    """

    name: str
    is_geom: bool
    geoms: list[int]
    place: Array
    tip: int | None = None


def starting_state(robot: RobotModel, keyframe: str = "", spec: PolicySpec | None = None) -> Any:
    """Return an MjData of the keyframe as it is or, for a model without one, of its `Stance`."""
    return Stance(robot, spec, "", []).data if robot.keyframe(keyframe) is None else robot.posed(keyframe)


class Stance:
    """How a robot stands at the start of an episode, and which parts are its feet.

    `data` is the start: the keyframe or else the default position, and never inside the ground.

    Without a keyframe or a contract, each joint is as near to the model's own pose as its range allows.
    """

    def __init__(
        self,
        robot: RobotModel,
        spec: PolicySpec | None,
        keyframe: str,
        feet: list[str],
        pose: Mapping[str, float] | None = None,
    ) -> None:
        """A `pose` has joint positions that go before the keyframe's."""
        self._model = model = robot.model
        self.data = data = robot.posed(keyframe)
        has_keyframe = robot.keyframe(keyframe) is not None and pose is None
        if not has_keyframe:
            for name, position in pose.items() if pose else _default_pose(robot, spec):
                data.joint(name).qpos[0] = position
            mujoco.mj_forward(model, data)
        self._gaps = {} if robot.base is None else self._gaps_to_ground(robot.base)
        lowest = min(self._gaps.values(), default=_FAR)
        self._hover = lowest if lowest < _FAR else 0.0
        if self._hover < 0 or (self._hover and not has_keyframe):
            data.qpos[model.jnt_qposadr[model.body_jntadr[robot.base]] + 2] -= self._hover
            mujoco.mj_forward(model, data)
            self._hover = 0.0
        self.feet = [self._foot(name) for name in feet]
        self.foot_places = np.reshape([foot.place for foot in self.feet], (-1, 3))
        below = robot.ground.height(*self.foot_places.T[:2]) if feet else 0.0
        self.rest_heights = self.foot_places[:, 2] - self._hover - below
        self._base = robot.base or 0

    def reach(self) -> float:
        """Return how far the robot stands out from its base, along the ground (m)."""
        geoms = list(self._gaps)
        return float(
            np.linalg.norm((self.data.geom_xpos[geoms] - self.data.xpos[self._base])[:, :2], axis=1).max(initial=0)
        )

    def require_only_feet_down(self) -> None:
        """Refuse a robot that stands on more than its feet, as it would always count as colliding."""
        lowest = min(self._gaps.values(), default=_FAR)
        for geom in self._gaps.keys() - {geom for foot in self.feet for geom in foot.geoms}:
            if self._gaps[geom] < min(lowest + _LEVEL, _FAR):
                body = self._model.body(self._model.geom_bodyid[geom]).name
                raise InputError(
                    f"at the start, body '{body}' stands on a geom that is no foot, so it would always collide. "
                    "Name that body in `feet`."
                )

    def lowest_geoms(self, reach: float) -> list[int]:
        """Return the geoms that are within `reach` (m) of being the lowest, and as low as any other of their body."""
        bodies, lowest = self._model.geom_bodyid, min(self._gaps.values(), default=_FAR)
        near = {geom: gap for geom, gap in self._gaps.items() if gap < min(lowest + reach, _FAR)}
        return [
            geom
            for geom in near
            if all(near[geom] < near[other] + _LEVEL for other in near if bodies[other] == bodies[geom])
        ]

    def lowest_height(self, geoms: list[int]) -> float:
        """Return how high in the world the lowest point of these geoms is (m)."""
        heights, ends = [], np.zeros(6)
        for geom in geoms:
            for ground in self._ground:
                gap = mujoco.mj_geomDistance(self._model, self.data, geom, ground, _FAR, ends)
                heights.append((gap, float(ends[2])))
        return min(heights)[1]

    def _gaps_to_ground(self, base: int) -> dict[int, float]:
        """Return the distance of each of the robot's geoms that can collide."""
        model = self._model
        solid = solid_geoms(model)
        self._ground = ground = np.flatnonzero(solid & fixed_geoms(model))
        own = np.flatnonzero(solid & (model.body_rootid[model.geom_bodyid] == base)).tolist()
        return {
            geom: min(
                (mujoco.mj_geomDistance(model, self.data, other, geom, _FAR, None) for other in ground), default=_FAR
            )
            for geom in own
        }

    def _foot(self, name: str) -> Foot:
        model: Any = self._model
        geom, body = (
            mujoco.mj_name2id(model, kind, name) for kind in (mujoco.mjtObj.mjOBJ_GEOM, mujoco.mjtObj.mjOBJ_BODY)
        )
        if geom in self._gaps:
            return Foot(name, True, [geom], self.data.geom_xpos[geom].copy())
        if geom < 0 and body < 0:
            known = [model.geom(index).name for index in self._gaps] + [model.body(i).name for i in range(model.nbody)]
            raise InputError(f"feet: the robot has no geom or body '{name}'. {did_you_mean(name, filter(None, known))}")
        subtree = {body}
        for child in range(1, model.nbody):  # A parent comes before its children.
            if model.body_parentid[child] in subtree:
                subtree.add(child)
        if not (geoms := [each for each in self._gaps if model.geom_bodyid[each] in subtree]):
            raise InputError(f"feet: '{name}' cannot collide with anything. Name the geom or body that does.")
        lowest = min(geoms, key=self._gaps.__getitem__)
        if self.data.xpos[body, 2] - self.data.geom_xpos[lowest, 2] > _HIGHEST_ANKLE:
            return Foot(name, False, geoms, self.data.geom_xpos[lowest].copy(), lowest)
        return Foot(name, False, geoms, self.data.xpos[body].copy())


def _default_pose(robot: RobotModel, spec: PolicySpec | None) -> Iterator[tuple[str, float]]:
    if spec is not None:
        return zip(spec.joint_names, spec.default_position, strict=True)
    as_written = [robot.model.joint(name).qpos0[0] for name in robot.joint_names]
    return zip(robot.joint_names, np.clip(as_written, *robot.position_limits.T), strict=True)
