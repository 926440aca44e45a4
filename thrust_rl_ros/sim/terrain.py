"""Stairs, slopes and rough ground on a robot's floor, and the curriculum that leads through them."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import mujoco
import numpy as np

from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.sim.shapes import fixed_geoms, solid_geoms
from thrust_rl_ros.tasks.spec import TerrainSpec
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array

# A bit of contype and conaffinity that models leave free. It joins the robot to the ground, and not to itself.
GROUND_BIT = 1 << 30
_TREAD, _STEPS, _SLABS = 0.35, 3, 20
_BAND = (2 * _STEPS - 1) * _TREAD  # The width of what surrounds a tile's flat middle.
_DEPTH = 0.1  # A box reaches under the floor, so that no foot gets below a thin one.
_STEP_SIZE = 50.0
_FOLLOWED, _LOST = 0.65, 0.4
_CONTACT = ("friction", "condim", "priority", "solref", "solimp", "margin", "gap", "contype", "conaffinity")
_QUARTERS = [(math.cos(turn * math.pi / 4), 0.0, 0.0, math.sin(turn * math.pi / 4)) for turn in range(4)]

AddGeom = Callable[..., Any]


class Terrain:
    """A row of square tiles for each kind, from easy to hard. A robot starts in a tile's flat middle, so that every way
    out leads up and then down.

    `robot` is the one on this ground, and `centres` (kinds, levels, 2) are the tiles' middles in the world.
    """

    def __init__(self, robot: RobotModel, settings: TerrainSpec, reach: float) -> None:
        """`reach` is how far the robot stands out from its base (m)."""
        if robot.base is None or not robot.ground.is_flat:
            lack = "the robot is fixed to the world" if robot.base is None else "the model's own ground is not flat"
            raise InputError(f"{lack}. Remove this.", "terrain")
        self.settings, self._inner = settings, reach + 0.25
        kinds, pitch = list(dict.fromkeys(settings.kinds)), 2 * (self._inner + _BAND) + _TREAD
        # The model's own start stays clear.
        places = [[(1 + level, kinds.index(kind)) for level in range(settings.levels)] for kind in settings.kinds]
        self.centres: Array = robot.at_rest.xpos[robot.base, :2] + pitch * np.array(places)
        spec, add = _spec_for_obstacles(robot)
        builders: dict[str, Callable[..., None]] = {"stairs": self._stairs, "rough": self._rough}
        builders["slope"] = partial(self._slope, spec)
        for kind, level in itertools.product(kinds, range(settings.levels)):
            centre = np.append(self.centres[settings.kinds.index(kind), level], robot.ground.height(*np.zeros((2, 1))))
            builders[kind](add, centre, (1 + level) / settings.levels)
        self.robot = _recompiled(robot, spec)

    def _stairs(self, add: AddGeom, centre: Array, share: float) -> None:
        for step, (x, y) in itertools.product(range(_STEPS), ((1, 0), (0, 1), (-1, 0), (0, -1))):
            width, length = _BAND / 2 - step * _TREAD, self._inner + _BAND - step * _TREAD
            top = centre + (self._inner + _BAND / 2) * np.array([x, y, 0])
            top[2] += (1 + step) * share * self.settings.step_height
            _add_box(add, top, (width, length) if x else (length, width), centre[2])

    def _slope(self, spec: Any, add: AddGeom, centre: Array, share: float) -> None:
        name, ridge = f"thrust_rl_ros/slope {share}", _BAND / 2 * math.tan(share * self.settings.slope)
        profile = zip(self._inner + _BAND * np.array([0.0, 0.5, 1.0]), (0.0, ridge, 0.0), strict=True)
        corners = [value for out, height in profile for side in (-1, 1) for value in (out, side * out, height)]
        spec.add_mesh(mujoco.MjSpec().default, name=name, uservert=corners).classname = spec.default
        for turn in _QUARTERS:
            add(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=name, pos=centre, quat=turn)

    def _rough(self, add: AddGeom, centre: Array, share: float) -> None:
        random = np.random.default_rng(round(1e3 * share))
        for slab in range(_SLABS):
            angle, sides = math.tau * (slab + random.random()) / _SLABS, random.uniform(0.2, 0.45, 2)
            out = self._inner + math.hypot(*sides) + random.uniform(0.0, _BAND / 2)
            height = share * self.settings.roughness * random.uniform(0.3, 1.0)
            top = np.add(centre, [out * math.cos(angle), out * math.sin(angle), height])
            _add_box(add, top, tuple(sides), centre[2], random.uniform(0.0, math.tau))


class Curriculum:
    """Each robot's level. It rises after an episode in which the robot followed its commands, and falls after a fall or
    one in which it was stuck. Who passes the last level gets any.
    """

    def __init__(self, terrain: Terrain, robots: int) -> None:
        self._terrain = terrain
        self.levels = np.zeros(robots, dtype=np.int64)

    def judge(self, robots: Array, followed: Array, failed: Array) -> None:
        """Take the end of these robots' episodes. `followed` is their share of the commanded speed, or NaN."""
        self.levels[robots] += np.where(failed | (followed < _LOST), -1, followed > _FOLLOWED)

    def places(self, robots: Array, random: np.random.Generator, at_any_level: bool) -> Array:
        """Return where these robots start (robots, 3): x, y and their turn about z."""
        kinds, levels, _ = self._terrain.centres.shape
        is_free = (self.levels[robots] >= levels) | at_any_level | (not self._terrain.settings.curriculum)
        self.levels[robots] = np.where(is_free, random.integers(levels, size=len(robots)), self.levels[robots].clip(0))
        centres = self._terrain.centres[random.integers(kinds, size=len(robots)), self.levels[robots]]
        return np.column_stack([centres, random.uniform(-math.pi, math.pi, len(robots))])


def with_step(robot: RobotModel, edge: Array, direction: float, height: float) -> RobotModel:
    """Return the robot with a wide step on its ground. That begins at `edge` (2,), and goes on in a direction (rad)."""
    spec, add = _spec_for_obstacles(robot)
    level = float(np.max(robot.ground.height(edge[:1], edge[1:])))
    middle = edge + _STEP_SIZE * np.array([math.cos(direction), math.sin(direction)])
    _add_box(add, np.append(middle, level + height), (_STEP_SIZE, _STEP_SIZE), level, direction)
    return _recompiled(robot, spec)


def _spec_for_obstacles(robot: RobotModel) -> tuple[Any, AddGeom]:
    """Return a copy of the robot's spec, and a way to add geoms that the robot meets as it does its floor."""
    spec, model = robot.spec.copy(), robot.model
    is_fixed = fixed_geoms(model)
    floor = (solid_geoms(model) & is_fixed).argmax()
    like_floor = {name: getattr(model, f"geom_{name}")[floor].tolist() for name in _CONTACT}
    like_floor["conaffinity"] |= GROUND_BIT
    for first, second in zip(model.pair_geom1, model.pair_geom2, strict=True):
        if is_fixed[first] != is_fixed[second]:
            spec.geom(model.geom(second if is_fixed[first] else first).name).contype |= GROUND_BIT
    blank = mujoco.MjSpec()  # Its defaults keep the file's own out of the new geoms.

    def add(**shape: Any) -> None:
        spec.worldbody.add_geom(blank.default, **like_floor, **shape).classname = spec.default

    return spec, add


def _add_box(add: AddGeom, top: Array, half_sides: tuple[float, ...], floor: float, yaw: float = 0.0) -> None:
    half_height = (top[2] - floor + _DEPTH) / 2
    turn = (math.cos(yaw / 2), 0.0, 0.0, math.sin(yaw / 2))
    add(type=mujoco.mjtGeom.mjGEOM_BOX, size=(*half_sides, half_height), pos=top - (0, 0, half_height), quat=turn)


def _recompiled(robot: RobotModel, spec: Any) -> RobotModel:
    model = spec.compile()
    model.opt.disableflags = robot.model.opt.disableflags
    return replace(robot, model=model, spec=spec)
