"""MuJoCo's viewer on a simulated robot."""

import os
import threading
from collections.abc import Callable

import mujoco

from thrust_rl_ros.sim.robot import SimulatedRobot
from thrust_rl_ros.utils.errors import InputError

_LONGEST_CLOSE = 4.0


class Viewer:
    """A window whose camera follows the robot."""

    def __init__(self, robot: SimulatedRobot, on_key: Callable[[int], None] | None = None) -> None:
        if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            raise InputError("the viewer needs a display, and DISPLAY is not set. Run without the viewer.")
        from mujoco.viewer import launch_passive  # Loads OpenGL.

        before = set(threading.enumerate())
        self._handle = launch_passive(
            robot.model, robot.data, key_callback=on_key, show_left_ui=False, show_right_ui=False
        )
        self._threads = set(threading.enumerate()) - before
        with self._handle.lock():
            # A model stripped of its meshes has only collision shapes, whose group is hidden by default.
            shown = self._handle.opt.geomgroup
            groups = robot.model.geom_group[robot.model.geom_bodyid > 0].clip(0, len(shown) - 1)
            if not shown[groups].any():
                shown[groups] = 1
            if robot.robot.base is not None:
                self._handle.cam.type = mujoco.mjtCamera.mjCAMERA_TRACKING
                self._handle.cam.trackbodyid = robot.robot.base

    @property
    def is_open(self) -> bool:
        """False once the user has closed the window."""
        return bool(self._handle.is_running())

    def show(self) -> None:
        """Show the robot as it is now."""
        self._handle.sync()

    def close(self) -> None:
        """Close the window, and wait for its thread: Python crashes if it exits while that draws."""
        self._handle.close()
        for thread in self._threads:
            thread.join(_LONGEST_CLOSE)
