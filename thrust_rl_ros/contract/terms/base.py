"""What a computed observation term is: the base class, and the signals that it may bring along."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal

from numpy.typing import ArrayLike

from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.utils.types import Array


@dataclass(frozen=True)
class Signal:
    """An array that a term brings along: `RobotState.extra[name]` in Python, a topic in the policy node.

    `decode` turns a message of `message_type`, such as "sensor_msgs/msg/Range", into `size` numbers.
    `timeout` is how many seconds a message stays fresh; None takes the node's `sensor_timeout`.
    """

    size: int
    topic: str | None = None
    message_type: str = "std_msgs/msg/Float32MultiArray"
    decode: Callable[[Any], ArrayLike] = lambda message: message.data
    timeout: float | None = None


class Term:
    """An observation term. It is built as `YourTerm(spec, **params)` and must then have a `size`.

    Register a subclass under the entry point group "thrust_rl_ros.terms"; see docs/import.md.

    `counts_steps` says that its values follow the steps since reset, which a bag without step records lacks.
    `mirror_signs` has the sign that each value takes in the robot's left-right mirror image, or "gait" for waves that
    follow the gait's clock. Without it, a task with this term cannot train with `mirror`.
    """

    size: int
    needs: Sequence[str] = ()
    signals: Mapping[str, Signal] = MappingProxyType({})
    memory_size: int = 0
    counts_steps: bool = False
    mirror_signs: Sequence[float] | Literal["gait"] | None = None

    def __init__(self, spec: PolicySpec) -> None:
        """Take the contract, and the term's `params` as keyword arguments."""

    def compute(self, inputs: Mapping[str, Array], memory: Array) -> ArrayLike:
        """Return `size` values for each of N robots.

        `inputs` holds read-only arrays with N rows: "step" (the count since reset), "last_action", what `needs`
        lists ("command", or RobotState fields), and the term's own `signals`. Keep all state in `memory`, an
        N x `memory_size` array that is zero after a reset; changes are dropped if the step fails.
        """
        raise NotImplementedError

    def for_one_robot(
        self, inputs: Mapping[str, memoryview], memory: memoryview, result: Array
    ) -> Callable[[], None] | None:
        """Return a function that does for one robot what `compute` does, and writes finite values into `result`.

        It reads the live, flat `inputs` and `memory`. On a few floats, Python is ten times as fast as numpy.
        """
        return None
