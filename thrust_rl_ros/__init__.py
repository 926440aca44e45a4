"""Run reinforcement-learning policies on ROS 2 robots.

The names in `__all__` are the Python interface. Everything else is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from thrust_rl_ros.contract.state import RobotState, Targets
    from thrust_rl_ros.contract.terms import Signal, Term
    from thrust_rl_ros.control.controller import Controller
    from thrust_rl_ros.control.writing import write_policy

__all__ = ["Controller", "RobotState", "Signal", "Targets", "Term", "write_policy"]

# Imported on first use, so that `thrust-rl --help` does not wait for ONNX Runtime.
_MODULES = {
    "Controller": "control.controller",
    "RobotState": "contract.state",
    "Signal": "contract.terms",
    "Targets": "contract.state",
    "Term": "contract.terms",
    "write_policy": "control.writing",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
