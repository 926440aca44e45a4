"""Published policies and their traces. They are not part of this project, so tests skip without them."""

import json

import numpy as np
import pytest

from support import ROOT
from thrust_rl_ros import RobotState

FOLDER = ROOT.parent / "shared" / "policies"
WALKERS = [
    "unitree_rl_lab_g1_history",
    "mjlab_anymal_c_metadata",
    "playground_g1_phase",
    "rl_sar_go2w_wheeled",
    "unitree_rl_gym_g1_lstm",
]
NAMES = [*WALKERS, "beyondmimic_g1_spinkick"]


class Case:
    def __init__(self, name):
        self.folder = FOLDER / name
        if not self.folder.is_dir():
            pytest.skip(f"the published policy {name} is not beside the project")
        self.facts = json.loads((self.folder / "case.json").read_text())
        self.network = self.folder / self.facts["policy"]["path"]
        self.robot = self.folder / "robot.xml"
        self.trace = dict(np.load(self.folder / "trace.npz"))

    def assert_reproduced_by(self, controller):
        trace = self.trace
        order = [list(trace["joint_names"]).index(name) for name in controller.spec.joint_names]
        results = [
            controller.step(
                RobotState(
                    joint_position=trace["joint_pos"][k, order],
                    joint_velocity=trace["joint_vel"][k, order],
                    orientation=trace["imu_quat_xyzw"][k],
                    angular_velocity=trace["gyro"][k],
                    linear_velocity=trace["base_lin_vel"][k],
                ),
                command=trace["command"][k],
            )
            for k in range(200)
        ]
        for field, expected in (
            ("action", trace["net_output"]),
            ("position", trace["target_pos"][:, order]),
            ("velocity", trace["target_vel"][:, order]),
        ):
            np.testing.assert_allclose([getattr(each, field) for each in results], expected, rtol=0, atol=1e-4)
        np.testing.assert_allclose(results[0].kp, np.array(self.facts["kp"])[order])
        np.testing.assert_allclose(results[0].kd, np.array(self.facts["kd"])[order])
