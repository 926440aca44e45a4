"""Tries a policy in MuJoCo, under the supervisor, before it meets the robot."""

from thrust_rl_ros.analysis.check.run import check as check
