"""The base's velocity from the legs: its kinematics, its error, and when it stands in for odometry."""

import numpy as np
import pytest

from support import ROVER
from support.policies import limited, linear, with_record, write_rover_policy
from support.published import Case
from support.rigs import LEGS, QUADRUPED, WALK, SimRig
from thrust_rl_ros import write_policy
from thrust_rl_ros.bench.leg_odometry import bench_leg_odometry
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.importers.convert import import_policy
from thrust_rl_ros.messages.decode import OdometryDecoder
from thrust_rl_ros.sim.record import record_simulated_run
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.workflows.check.run import check
from thrust_rl_ros.workflows.replay import replay


class Unaided(SimRig):
    """Its driver publishes no odometry and no efforts."""

    has_odometry = False

    def on_sent(self, topic, data):
        super().on_sent(topic, data)
        if topic == "~/odom":
            self.estimate, self.truth = OdometryDecoder()(data)[1], self.robot.read_body().linear_velocity

    def give(self, topic, data):
        if topic != "odom" or self.has_odometry:
            super().give(topic, data)


def stander(folder, gain=0.0, **record):
    """It stands still, and reads the base's velocity with that gain."""
    terms = [{"term": term} for term in ("linear_velocity", "angular_velocity", "projected_gravity")]
    fields = {"joint_names": LEGS, "default_position": [0, 0.8, -1.6] * 4, "kp": 50, "kd": 1, "observation": terms}
    write_policy(linear(gain * np.eye(9, 12)), limited(**fields), folder / "p.onnx")
    return with_record(folder / "p.onnx", QUADRUPED, **record)


def test_the_error_on_the_shipped_quadruped_is_under_6_cm_a_second_up_to_1_m_a_second():
    result = bench_leg_odometry(WALK, QUADRUPED, seconds=3, seed=5)
    assert max(run["planar"] for run in result["runs"]) < 0.06
    assert max(run["speed"] for run in result["runs"]) > 0.9


def test_wheels_roll(tmp_path):
    rig = Unaided(with_record(write_rover_policy(tmp_path / "p.onnx"), ROVER), ROVER, start_mode="run")
    rig.run(2.5, (0.5, 0, 0))
    assert rig.estimate == pytest.approx([0.5, 0, 0], abs=0.02)
    assert rig.status("Input odom").message == "estimated from the legs and the IMU"
    assert rig.status("Input odom").values["vx"] == pytest.approx(0.5, abs=0.02)


def test_the_estimate_follows_a_push_on_an_imu_that_is_mounted_upside_down(tmp_path):
    rig = Unaided(stander(tmp_path), start_mode="run", odometry="legs", imu_roll=np.pi)

    def upside_down(readings):
        x, y, z, w = readings["orientation"]
        readings |= {"orientation": (w, z, -y, -x), "effort": np.full(12, np.nan)}
        readings |= {name: readings[name] * [1, -1, -1] for name in ("gyro", "acceleration")}

    rig.alter = upside_down
    rig.run(1)
    rig.robot.data.xfrc_applied[rig.robot.robot.base, 1] = 60
    rig.run(0.061)
    assert rig.truth[1] > 0.1
    assert rig.estimate == pytest.approx(rig.truth, abs=0.04)


def test_the_topic_wins_but_not_in_mid_run_and_one_that_stops_is_a_fault(tmp_path):
    rig = Unaided(stander(tmp_path), start_mode="run")
    rig.run(0.9)
    assert rig.mode == "passive"
    rig.run(0.3)
    rig.has_odometry = True
    rig.run(0.2)
    assert (rig.mode, rig.supervisor.sync.estimate.is_estimated) == ("run", True)
    rig.supervisor.ask("stop")
    rig.supervisor.ask("clear")
    rig.run(0.02)
    rig.supervisor.ask("run")
    rig.has_odometry = False
    rig.run(0.2)
    assert rig.supervisor.fault.message.startswith("odom: no valid message")


@pytest.mark.parametrize("factor", [0, 1 / 9.81, -1, np.nan])
def test_an_accelerometer_that_does_not_read_gravity_refuses_the_start(tmp_path, factor):
    rig = Unaided(stander(tmp_path))
    rig.alter = lambda readings: readings.update(acceleration=factor * readings["acceleration"])
    rig.run(1.2)
    with pytest.raises(InputError, match="accelerometer does not read 9"):
        rig.supervisor.ask("run")


def test_a_policy_that_has_failed_on_the_legs_waits_for_odometry(tmp_path):
    rig = Unaided(stander(tmp_path, needs_odometry=True))
    rig.run(1.2)
    with pytest.raises(InputError, match="has failed `thrust-rl check --no-odometry`"):
        rig.supervisor.ask("run")


def test_a_failure_without_odometry_is_kept_beside_the_pass_with_it(tmp_path):
    policy, options = stander(tmp_path, outcome="passed"), {"seconds": 2, "sweeps": False, "plot": tmp_path / "p.png"}
    (tmp_path / "moon.xml").write_text(QUADRUPED.read_text().replace("<option ", '<option gravity="0 0 -1.6" '))
    assert not check(policy, tmp_path / "moon.xml", odometry=False, **options).passed
    assert check(policy, QUADRUPED, **options).passed
    record = read_policy(policy).evidence.simulation
    assert (record.outcome, record.needs_odometry) == ("passed", True)
    assert check(policy, QUADRUPED, odometry=False, **options).passed
    assert not read_policy(policy).evidence.simulation.needs_odometry


def test_a_recording_holds_the_estimate_and_replays_exactly(tmp_path):
    policy = stander(tmp_path, gain=0.2)
    record_simulated_run(policy, QUADRUPED, tmp_path / "run.mcap", 2.5, exploration=0.05, odometry=False)
    result = replay(tmp_path / "run.mcap", policy, plot=None)
    assert (result.compared > 50, result.first_difference) == (True, None)


@pytest.mark.parametrize("name", ["mjlab_anymal_c_metadata", "playground_g1_phase"])
def test_a_published_policy_passes_its_check_on_the_legs(tmp_path, name):
    case = Case(name)
    import_policy(case.folder / "upstream", tmp_path / "p.onnx", case.robot)
    assert check(tmp_path / "p.onnx", case.robot, odometry=False, sweeps=False, plot=tmp_path / "p.png").passed
