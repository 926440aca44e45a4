"""Run reinforcement-learning policies on ROS 2 robots, and train them.

The Python interface is `__all__` here and in `learn.losses`, and the Gymnasium ids of `envs`. The rest is internal.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from thrust_rl_ros.contract.state import RobotState, Targets
    from thrust_rl_ros.contract.terms.base import Signal, Term
    from thrust_rl_ros.inference.controller import Controller
    from thrust_rl_ros.inference.reference import write_policy
    from thrust_rl_ros.learn.api import train
    from thrust_rl_ros.learn.metrics.registry import Metric, Stream

__all__ = ["Controller", "Metric", "RobotState", "Signal", "Stream", "Targets", "Term", "train", "write_policy"]

# Newer builds of ONNX Runtime report to Microsoft unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Imported on first use, so that `thrust-rl --help` does not wait for ONNX Runtime.
_MODULES = {
    "Controller": "inference.controller",
    "Metric": "learn.metrics.registry",
    "RobotState": "contract.state",
    "Signal": "contract.terms.base",
    "Stream": "learn.metrics.registry",
    "Targets": "contract.state",
    "Term": "contract.terms.base",
    "train": "learn.api",
    "write_policy": "inference.reference",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
