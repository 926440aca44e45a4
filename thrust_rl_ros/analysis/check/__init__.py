"""Tries a policy in MuJoCo, under the supervisor, before it meets the robot."""

from thrust_rl_ros.analysis.check.result import Check
from thrust_rl_ros.analysis.check.run import check

__all__ = ["Check", "check"]
