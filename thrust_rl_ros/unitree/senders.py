"""Who else sends LowCmd."""

import socket
from typing import Any

from thrust_rl_ros.unitree.network import RobotNetwork

_SECONDS_HEARD = 0.5


class OtherSenders:
    """Listens on the command topic. Times are in steady seconds."""

    def __init__(self, network: RobotNetwork) -> None:
        self._network, self._reader = network, network.reader("LowCmd", depth=8)
        self._heard: dict[int, tuple[float, Any]] = {}

    def listen(self, now: float) -> None:
        """Note those that have sent anything since the last call."""
        self._heard = {writer: heard for writer, heard in self._heard.items() if now - heard[0] < _SECONDS_HEARD}
        self._heard |= {sample.sample_info.publication_handle: (now, sample) for sample in self._reader.take()}

    def __bool__(self) -> bool:
        return bool(self._heard)

    def may_be_the_makers(self, robot: Any) -> bool:
        """Return whether all that is heard can be the robot's own controller, which sends here too.

        That is one sender: on another computer or, in a simulator, the participant `robot` that sends the states.
        """
        senders = [self._reader.sender_of(sample) for _, sample in self._heard.values()]
        return len(senders) <= 1 and all(
            sender == robot or self._network.host_of(sender) not in ("", socket.gethostname()) for sender in senders
        )
