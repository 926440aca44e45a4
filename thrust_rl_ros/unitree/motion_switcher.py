"""The service that says whether Unitree's own controller runs, and ends it."""

import json
import math
import time
from typing import Any

from thrust_rl_ros.unitree.idl import idl_type
from thrust_rl_ros.unitree.network import RobotNetwork

CHECK, RELEASE = 1001, 1003
_SECONDS_BETWEEN_CALLS = 0.25
_SECONDS_KNOWN = 1.5


def make_request(number: int, call: int) -> Any:
    """Return a call without arguments."""
    header = _api(
        "RequestHeader", _api("RequestIdentity", number, call), _api("RequestLease", 0), _api("RequestPolicy", 0, False)
    )
    return _api("Request", header, "{}", b"")


def make_response(request: Any, data: str) -> Any:
    """Return the answer to a call that has succeeded."""
    return _api("Response", _api("ResponseHeader", request.header.identity, _api("ResponseStatus", 0)), data, b"")


class MotionSwitcher:
    """A client that never waits. Times are in steady seconds."""

    def __init__(self, network: RobotNetwork) -> None:
        self._requests, self._responses = network.writer("Request"), network.reader("Response", depth=16)
        self._first_number = self._number = time.time_ns()  # Answers to every client come on one topic.
        self._called_at = self._answered_at = -math.inf
        self._controller = ""

    @property
    def exists(self) -> bool:
        """Whether anything on the network offers the service."""
        return self._responses.is_matched

    def controller(self, now: float) -> str | None:
        """Return the name of the controller that runs, nothing if none does, or None if that is not known."""
        return self._controller if now - self._answered_at < _SECONDS_KNOWN else None

    def forget(self) -> None:
        """Trust only the answers to further calls."""
        self._first_number, self._called_at, self._answered_at = self._number, -math.inf, -math.inf

    def update(self, now: float, may_release: bool) -> None:
        """Take the answers, and ask again when that is due."""
        for response in self._responses.take():
            identity, is_good = response.header.identity, response.header.status.code == 0
            is_ours = self._first_number < identity.id <= self._number and identity.api_id == CHECK
            if is_ours and is_good and (name := _name_in(response.data)) is not None:
                self._controller, self._answered_at = name, now
        if now - self._called_at >= _SECONDS_BETWEEN_CALLS:
            self._called_at, self._number = now, self._number + 1
            releases = may_release and self.controller(now)
            self._requests.write(make_request(self._number, RELEASE if releases else CHECK))
            if releases:
                self._answered_at = -math.inf


def _api(struct: str, *fields: Any) -> Any:
    return idl_type("api", struct)(*fields)


def _name_in(answer: str) -> str | None:
    try:
        return str(json.loads(answer)["name"])
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
