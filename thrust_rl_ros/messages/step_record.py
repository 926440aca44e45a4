"""The record of one policy step, and of the state that the next starts from. See docs/formats.md."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from thrust_rl_ros.messages.cdr import NANOSECONDS, Template
from thrust_rl_ros.utils.types import Array

FORMAT = "thrust_rl_ros.step.v1"
STATE_FORMAT = "thrust_rl_ros.state.v1"


class StepEncoder:
    """An encoder of one policy's step records."""

    def __init__(
        self,
        policy: str,
        stamp_counts: Mapping[str, int],
        command_size: int,
        frame_size: int,
        action_size: int,
        explores: bool = False,
    ) -> None:
        """`stamp_counts` says how many stamps each input has: one, or one for each joint."""
        stamp_fields = {f"stamp:{name}": 2 * count for name, count in stamp_counts.items()}
        fields = {f"format={FORMAT}": 0, f"policy={policy}": 0, "index": 1, "commanded": 1, "log_probability": 1}
        fields |= {"time": 2, **stamp_fields, "command": command_size, "frame": frame_size, "action": action_size}
        self._template, values = _labelled(fields | ({"output": action_size} if explores else {}))
        self._head, stamps, self._command, self._frame, self._action, self._output = np.split(
            values, np.cumsum([3, 2 + sum(stamp_fields.values()), command_size, frame_size, action_size])
        )
        # A float64 cannot hold a date in nanoseconds.
        self._seconds, self._nanoseconds = stamps[::2], stamps[1::2]

    def __call__(
        self,
        index: int,
        commanded: float,
        stamps: Array,
        command: ArrayLike,
        frame: Array,
        action: Array,
        output: ArrayLike = (),
        log_probability: float = math.nan,
    ) -> bytes:
        """`stamps` holds the time of the step and then every input's stamps, in nanoseconds."""
        self._head[:] = index, commanded, log_probability
        self._seconds[:], self._nanoseconds[:] = np.divmod(stamps, NANOSECONDS)
        self._command[:] = command
        self._frame[:] = frame
        self._action[:] = action
        if len(self._output):
            self._output[:] = output
        return self._template.finish()


def encode_state(policy: str, state: Mapping[str, Array]) -> bytes:
    """Return the record of what a policy carries into its next step."""
    sizes = {label: values.size for label, values in state.items()}
    template, flat = _labelled({f"format={STATE_FORMAT}": 0, f"policy={policy}": 0, **sizes})
    flat[:] = np.concatenate([values.ravel() for values in state.values()])
    return template.finish()


def _labelled(sizes: Mapping[str, int]) -> tuple[Template, Array]:
    """Return a std_msgs/Float64MultiArray whose layout names its fields, and the array that writes into it."""
    template = Template()
    template.integer(len(sizes))
    for label, size in sizes.items():
        template.string(label)
        template.integer(size)
        template.integer(size)
    template.integer(0)
    [values] = template.views([template.sequence(sum(sizes.values()))])
    return template, values
