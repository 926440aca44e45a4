"""Tries a policy in MuJoCo, under the supervisor, before it meets the robot."""

from thrust_rl_ros.workflows.check.run import check as check
