"""Which of the policy node's topics are recorded, and under which names."""

import json
import os
import time
from pathlib import Path

from thrust_rl_ros.bags.recorder import STATE_TOPIC, Recorder, recorded_name
from thrust_rl_ros.bags.settings import KEPT_IN_A_BAG
from thrust_rl_ros.bags.writer import Topic
from thrust_rl_ros.files import users_path
from thrust_rl_ros.ros.definitions import definition_of
from thrust_rl_ros.safety.outputs import ARRAY
from thrust_rl_ros.safety.parameters import PolicyParameters

# Rewards and calibration can use these even where the policy does not.
WORTH_RECORDING = {"imu/data": "sensor_msgs/msg/Imu", "odom": "nav_msgs/msg/Odometry"}
LATCHED = ("joint_gains", "~/mode")
DIAGNOSTICS = "/diagnostics"


def open_recorder(
    inputs: dict[str, str], outputs: dict[str, str], parameters: PolicyParameters, simulated_time: bool
) -> Recorder:
    """Take the type of each topic."""
    types = inputs | outputs | {STATE_TOPIC: ARRAY, DIAGNOSTICS: "diagnostic_msgs/msg/DiagnosticArray"}
    topics = {key: Topic(recorded_name(key), name, definition_of(name)) for key, name in types.items()}
    ros_home = Path(os.environ.get("ROS_HOME") or "~/.ros")
    return Recorder(
        topics,
        inputs,
        [key for key in LATCHED if key in topics],
        users_path(parameters.black_box or ros_home / "black_box").absolute(),
        users_path(parameters.record).absolute() if parameters.record else None,
        0 if simulated_time else time.time_ns() - time.monotonic_ns(),
        {name: json.dumps(getattr(parameters, name)) for name in KEPT_IN_A_BAG},
    )
