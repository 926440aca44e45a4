"""Fits a robot's model to a recording of it."""

from thrust_rl_ros.workflows.calibration.run import calibrate as calibrate
