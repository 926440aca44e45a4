"""The part of a robot that reaches a goal, as the robot's base sees it."""

from typing import Any

import numpy as np

from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.utils.errors import InputError, did_you_mean
from thrust_rl_ros.utils.types import Array

_ADVICE = " Name it with `thrust-rl import FILE --set command.body=NAME -o FILE`."


class EndEffector:
    """A site or a body. The base is the first body of its tree, or the world if a motor moves that."""

    def __init__(self, robot: RobotModel, name: str | None, advice: str = _ADVICE) -> None:
        model = robot.model
        sites = {model.site(index).name: index for index in range(model.nsite)}
        bodies = {model.body(index).name: index for index in range(1, model.nbody)}
        if not name or name not in sites | bodies:
            lack = (
                f"the robot has no site or body '{name}'" if name else "the policy does not say what reaches its goal"
            )
            raise InputError(f"{lack}. {did_you_mean(name or '', filter(None, sites | bodies))}{advice}")
        self.name = name
        self.is_site, self._index = name in sites, (bodies | sites)[name]
        base = model.site_bodyid[self._index] if self.is_site else self._index
        while model.body_parentid[base]:
            base = model.body_parentid[base]
        self.base = base if base == robot.base or not model.body_jntnum[base] else 0

    def position(self, data: Any) -> Array:
        """Return where it is in the frame of the base (m)."""
        place = (data.site_xpos if self.is_site else data.xpos)[self._index]
        position: Array = (place - data.xpos[self.base]) @ np.reshape(data.xmat[self.base], (3, 3))
        return position
