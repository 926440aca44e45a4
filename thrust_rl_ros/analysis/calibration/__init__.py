"""Fits a robot's model to a recording of it."""

from thrust_rl_ros.analysis.calibration.result import Calibration
from thrust_rl_ros.analysis.calibration.run import calibrate

__all__ = ["Calibration", "calibrate"]
