"""Runs a recording through a policy."""

from thrust_rl_ros.analysis.replay.result import Replay
from thrust_rl_ros.analysis.replay.run import replay

__all__ = ["Replay", "replay"]
