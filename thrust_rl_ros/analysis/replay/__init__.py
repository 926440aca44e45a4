"""Runs a recording through a policy."""

from thrust_rl_ros.analysis.replay.run import replay as replay
