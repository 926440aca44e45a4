"""The settings of legged_gym's descendants, as rl_sar and quadruped_ros2_control both spell them."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from thrust_rl_ros.contract.spec import Amounts, Numbers, each
from thrust_rl_ros.importers.options import Notes
from thrust_rl_ros.utils.errors import InputError

Indices = list[Annotated[int, Field(ge=0)]]

TERMS = {
    "lin_vel": "linear_velocity",
    "ang_vel": "angular_velocity",
    "gravity_vec": "projected_gravity",
    "commands": "command",
    "dof_pos": "joint_position",
    "dof_vel": "joint_velocity",
    "actions": "last_action",
}


class SharedConfig(BaseModel):
    """The keys that both have."""

    model_config = ConfigDict(allow_inf_nan=False, protected_namespaces=())

    model_name: str
    decimation: int = Field(ge=1)
    num_of_dofs: Any = None  # The network's own sizes are checked in place of these two.
    num_observations: Any = None
    observations: list[str] = Field(min_length=1)
    observations_history: Indices | None = None
    clip_obs: float | None = Field(default=None, gt=0)
    clip_actions_lower: Numbers = []
    clip_actions_upper: Numbers = []
    rl_kp: Numbers
    rl_kd: Numbers
    fixed_kp: Numbers = []
    fixed_kd: Numbers = []
    default_dof_pos: Numbers = []
    torque_limits: Amounts = []
    action_scale: Numbers
    lin_vel_scale: float | None = None
    ang_vel_scale: float | None = None
    dof_pos_scale: float | None = None
    dof_vel_scale: float | None = None
    commands_scale: Numbers | None = None

    def term(self, name: str) -> dict[str, Any]:
        """Return one of `TERMS` with its scale."""
        params = {"clipped": True} if name == "actions" else {}
        return {"term": TERMS[name], "params": params, "scale": self.scale_of(name)}

    def scale_of(self, name: str) -> Any:
        """Return the scale of one of `TERMS`."""
        scale = getattr(self, f"{name}_scale", 1.0)
        if scale is None:
            raise InputError(f"{name}_scale is missing. Add it.")
        return scale

    def shaping(self, ages: list[int] | None) -> dict[str, Any]:
        """Return what all terms have in common."""
        clip = self.clip_obs and [-self.clip_obs, self.clip_obs]
        return {"clip": clip, "order": "scale_then_clip", "ages": ages or None}

    def action_clip(self, count: int) -> list[tuple[float, float]] | None:
        """Return the bounds of the raw action."""
        if not (self.clip_actions_lower and self.clip_actions_upper):
            return None
        lower = each(self.clip_actions_lower, count, "clip_actions_lower")
        return list(zip(lower, each(self.clip_actions_upper, count, "clip_actions_upper"), strict=True))

    def note_linear_velocity(self, notes: Notes, upstream: str) -> None:
        """Say where `lin_vel` comes from."""
        if "lin_vel" in self.observations:
            notes.assume(f"lin_vel is the odometry's velocity in the body frame, as in training; {upstream}.")


def without_empty(document: dict[Any, Any]) -> dict[Any, Any]:
    """Leave out the keys that have no value."""
    return {key: value for key, value in document.items() if value is not None}


def marked(indices: Sequence[int], count: int, what: str) -> list[bool]:
    """Return which of `count` joints are listed."""
    if max(indices, default=-1) >= count:
        raise InputError(f"{what} has {max(indices)}, but there are only {count} joints. Correct it.")
    return [joint in indices for joint in range(count)]
