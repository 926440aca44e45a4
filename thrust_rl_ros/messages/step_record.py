"""The record of one decision, a std_msgs/Float64MultiArray whose layout names its fields. See docs/reference.md."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from thrust_rl_ros.contract.state import Array
from thrust_rl_ros.messages.cdr import NANOSECONDS, Template

FORMAT = "thrust_rl_ros.step.v1"


class StepEncoder:
    """Writes the records of one policy."""

    def __init__(
        self, policy: str, stamp_counts: Mapping[str, int], frame_size: int, action_size: int, commanded: bool
    ) -> None:
        """`stamp_counts` says how many stamps each input has: one, or one for each joint."""
        stamp_fields = {f"stamp:{name}": 2 * count for name, count in stamp_counts.items()}
        fields = {f"format={FORMAT}": 0, f"policy={policy}": 0, "index": 1, "commanded": 1, "log_probability": 1}
        fields |= {"time": 2, **stamp_fields, "command": 3, "frame": frame_size, "action": action_size}
        self._template = template = Template()
        template.integer(len(fields))
        for label, size in fields.items():
            template.string(label)
            template.integer(size)
            template.integer(size)
        template.integer(0)
        [values] = template.views([template.sequence(sum(fields.values()))])
        self._head, stamps, self._command, self._frame, self._action = np.split(
            values, np.cumsum([3, 2 + sum(stamp_fields.values()), 3, frame_size])
        )
        # A float64 cannot hold a date in nanoseconds.
        self._seconds, self._nanoseconds = stamps[::2], stamps[1::2]
        self._head[1] = commanded

    def __call__(
        self,
        index: int,
        stamps: Array,
        command: ArrayLike,
        frame: Array,
        action: Array,
        log_probability: float = math.nan,
    ) -> bytes:
        """`stamps` holds the time of the step and then every input's stamps, in nanoseconds."""
        self._head[0] = index
        self._head[2] = log_probability
        self._seconds[:], self._nanoseconds[:] = np.divmod(stamps, NANOSECONDS)
        self._command[:] = command
        self._frame[:] = frame
        self._action[:] = action
        return self._template.finish()
