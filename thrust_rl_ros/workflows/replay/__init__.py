"""Runs a recording through a policy."""

from thrust_rl_ros.workflows.replay.run import replay as replay
