"""A model's own delay and motor strength, in both simulators."""

from pathlib import Path

import numpy as np
import pytest

from support import MODELS
from thrust_rl_ros.contract.state import Targets
from thrust_rl_ros.messages.decode import JointSample
from thrust_rl_ros.sim.backends.mujoco_cpu import MujocoCpu
from thrust_rl_ros.sim.model import load_robot
from thrust_rl_ros.sim.robot import SimulatedRobot
from thrust_rl_ros.sim.task import RobotTask
from thrust_rl_ros.tasks.spec import TaskSpec
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.validation import validate

SLED, NONE = Path(__file__).parents[1] / "data" / "calibrated_v1.xml", np.zeros(0)


def batch_of(path, kp=0.0, kd=0.0, **randomise):
    pytest.importorskip("mujoco.batch")
    policy = {"control_dt": 0.02, "kp": kp, "kd": kd, "observation": [{"term": "joint_position"}]}
    settings = {"robot": str(path), "policy": policy, "physics_dt": 0.002, "rewards": {"alive": 1.0}}
    task = RobotTask(validate(TaskSpec, settings | {"randomise": randomise}))
    batch = MujocoCpu(task, 1, 1)
    batch.reset(np.arange(1), np.random.default_rng(0))
    return task, batch


def test_a_version_1_model_opens_with_its_nominal_torque_limit():
    sled, plain = load_robot(SLED), load_robot(MODELS / "cart_pole.xml")
    assert (sled.delay, *sled.motor_strength, sled.torque_limits.tolist()) == (0.02, 0.5, [10])
    assert (plain.delay, *plain.motor_strength) == (0, 1, 1)


@pytest.mark.parametrize(("effort", "force"), [(4, 2), (100, 5)])
def test_the_nodes_delay_adds_to_the_models_and_the_strength_scales_the_limit_too(effort, force):
    sled = SimulatedRobot(load_robot(SLED), delay=0.01)
    sled.set_gains(JointSample(0, ("rail",), np.zeros(1), np.zeros(1), NONE))
    sled.command(JointSample(0, ("rail",), NONE, NONE, np.array([effort])))
    sled.advance(0.1)
    assert sled.read_joints()[1][0] == pytest.approx(force / 2 * 0.07)


@pytest.mark.parametrize(("effort", "force"), [(4, 1.6), (100, 4)])
def test_randomisation_comes_on_top_of_the_models_values(effort, force):
    task, batch = batch_of(SLED, delay=0.01, motor_strength=0.8)
    for _ in range(5):
        batch.step(Targets(*np.array([0, 0, effort, 0, 0])[:, None], NONE))
    assert batch.read()["joint_velocity"][0, 0] == pytest.approx(force / 2 * 0.07)
    assert batch.dynamics[0] == pytest.approx([0, 1, 0.8, 0.01])
    assert task.spec.limits.torque == [10]


def test_both_simulators_agree_on_a_calibrated_quadruped(tmp_path):
    text, path = SLED.read_text(), tmp_path / "robot.xml"
    custom = text[text.index("<custom>") : text.index("<worldbody>")]
    custom = custom.replace(
        "</custom>", '<numeric name="thrust_rl_ros/strength/front_left_thigh" data="1.6"/></custom>'
    )
    path.write_text((MODELS / "quadruped.xml").read_text().replace("<worldbody>", custom + "<worldbody>"))
    (task, batch), (_, nominal) = batch_of(path, 40.0, 1.0), batch_of(MODELS / "quadruped.xml", 40.0, 1.0)
    spec, robot = task.spec, SimulatedRobot(load_robot(path))
    assert sorted(robot.robot.motor_strength) == [0.5] * 11 + [0.8]
    names, home, zeros = tuple(spec.joint_names), np.array(spec.default_position), np.zeros(12)
    robot.set_gains(JointSample(0, names, spec.kp, spec.kd, NONE))
    robot.command(JointSample(0, names, home, NONE, NONE))
    robot.advance(0.02)  # It is held until that command arrives.
    for offset in np.random.default_rng(0).normal(0, 0.25, (2, 12)).repeat(6, axis=0):
        robot.command(JointSample(0, names, home + offset, NONE, NONE))
        robot.advance(0.02)
        for each in (batch, nominal):
            each.step(Targets(home + offset, zeros, zeros, np.array(spec.kp), np.array(spec.kd), NONE))
    assert batch.read()["joint_position"][0] == pytest.approx(robot.read_joints()[0], abs=0.02)
    assert nominal.read()["joint_position"][0] != pytest.approx(robot.read_joints()[0], abs=0.1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('data="1"', 'data="3"', "version 3 is newer"),
        ("motor_strength", "strength/rall", "Did you mean 'thrust_rl_ros/strength/rail'"),
        ('data="0.02"', 'data="15"', "delay' is 15. Give 0 to 1 seconds"),
        ('data="0.02"', 'data="-0.01"', "delay' is -0.01"),
        ('data="0.5"', 'data="0"', "Give a factor above 0"),
        ('size="1" data="0.5"', 'data="0.5 0.6"', "not one finite number"),
        ("motor_strength", "motor_strenght", "Did you mean 'thrust_rl_ros/motor_strength'"),
    ],
)
def test_a_bad_calibration_is_refused(old, new, message, tmp_path):
    (tmp_path / "robot.xml").write_text(SLED.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"robot.xml: .*{message}"):
        load_robot(tmp_path / "robot.xml")
