"""Run reinforcement-learning policies on ROS 2 robots, and train them.

The Python interface is `__all__` here and in `learn.losses`, and the Gymnasium ids of `envs`. The rest is internal.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from thrust_rl_ros.contract.state import RobotState, Targets
    from thrust_rl_ros.contract.terms import Signal, Term
    from thrust_rl_ros.control.controller import Controller
    from thrust_rl_ros.control.writing import write_policy
    from thrust_rl_ros.learn.metrics.registry import Metric, Stream
    from thrust_rl_ros.learn.training import train

__all__ = ["Controller", "Metric", "RobotState", "Signal", "Stream", "Targets", "Term", "train", "write_policy"]

# Newer builds of ONNX Runtime report to Microsoft unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Imported on first use, so that `thrust-rl --help` does not wait for ONNX Runtime.
_MODULES = {
    "Controller": "control.controller",
    "Metric": "learn.metrics.registry",
    "RobotState": "contract.state",
    "Signal": "contract.terms",
    "Stream": "learn.metrics.registry",
    "Targets": "contract.state",
    "Term": "contract.terms",
    "train": "learn.training",
    "write_policy": "control.writing",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
