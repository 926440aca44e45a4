import math

import numpy as np
import pytest

from support import CART_POLE, ROVER
from support.policies import WHEELS
from thrust_rl_ros.messages.decode import JointSample
from thrust_rl_ros.utils.errors import InputError

pytest.importorskip("mujoco")

from thrust_rl_ros.sim.model import IMU_SITE, load_robot
from thrust_rl_ros.sim.robot import Noise, SimulatedRobot


def sample(names, position=(), velocity=(), effort=()):
    return JointSample(0, tuple(names), *(np.array(values, dtype=float) for values in (position, velocity, effort)))


def changed(tmp_path, source, old, new):
    assert old in source.read_text()
    (tmp_path / "robot.xml").write_text(source.read_text().replace(old, new))
    return load_robot(tmp_path / "robot.xml")


def pushed_cart(effort, **options):
    cart = SimulatedRobot(load_robot(CART_POLE), **options)
    cart.set_gains(sample(["rail"], [0], [0]))
    cart.command(sample(["rail"], effort=[effort]))
    return cart


def drive(rover, kd, speed):
    rover.set_gains(sample(WHEELS, [0] * 4, [kd] * 4))
    rover.command(sample(WHEELS, velocity=[speed] * 4))


def test_joints_come_in_actuator_order_with_their_limits():
    rover, cart = load_robot(ROVER), load_robot(CART_POLE)
    assert rover.joint_names == ["front_right", "front_left", "rear_right", "rear_left"]
    assert list(rover.torque_limits) == [10] * 4
    assert (cart.joint_names, cart.actuated, cart.base) == (["rail", "hinge"], 1, None)
    assert list(cart.torque_limits) == [30, 0]
    assert cart.position_limits.tolist() == [[-2, 2], [-math.inf, math.inf]]


def test_a_model_without_actuators_is_driven_at_every_joint(tmp_path):
    text = ROVER.read_text()
    (tmp_path / "bare.xml").write_text(text[: text.index("<actuator>")] + "</mujoco>")
    robot = load_robot(tmp_path / "bare.xml")
    assert (robot.joint_names, list(robot.torque_limits)) == (WHEELS, [math.inf] * 4)


def test_it_starts_at_home_or_at_the_named_keyframe():
    assert SimulatedRobot(load_robot(CART_POLE)).read_joints()[0][0] == 0.25
    assert SimulatedRobot(load_robot(CART_POLE), "aside").read_joints()[0][0] == 1
    with pytest.raises(InputError, match=r"no keyframe 'hom'. Did you mean 'home'"):
        SimulatedRobot(load_robot(CART_POLE), "hom")


@pytest.mark.parametrize("height", [0, 1])
def test_without_a_keyframe_it_starts_on_the_ground(height, tmp_path):
    rover = SimulatedRobot(changed(tmp_path, ROVER, 'pos="0 0 0.1"', f'pos="0 0 {height}"'))
    assert rover.read_body().position[2] == pytest.approx(0.1)
    drive(rover, kd=1, speed=0)
    rover.advance(0.5)
    assert (rover.read_body().position[2], rover.fell) == (pytest.approx(0.1, abs=0.002), False)


def test_without_a_keyframe_its_joints_start_within_their_ranges(tmp_path):
    rover = SimulatedRobot(changed(tmp_path, ROVER, 'name="front_right"', 'name="front_right" range="-150 -45"'))
    assert rover.read_joints()[0] == pytest.approx([-math.pi / 4, 0, 0, 0])


@pytest.mark.parametrize(
    ("sites", "place"),
    [
        ('<site name="maximum_reach" pos="1 0 0"/><site name="SIMULATED" pos="1 0 0"/>', [0, 0, 0]),
        ('<site name="secondary_imu" pos="1 0 0"/><site name="imu" pos="0 2 0"/>', [0, 2, 0]),
        ('<site name="lidar" pos="1 0 0"/><site name="baseImu" pos="0 2 0"/>', [0, 2, 0]),
        ('<frame pos="0 0 3"><site name="imu_in_pelvis" pos="1 0 0"/></frame>', [1, 0, 3]),
        ('<body pos="0 0 3" euler="0 0 90"><site name="imu" pos="1 0 0"/></body>', [0, 1, 3]),
        ('<body><joint name="waist"/><geom/><site name="imu" pos="1 0 0"/></body>', [0, 0, 0]),
    ],
)
def test_the_imu_sits_at_its_site_on_the_base_and_has_the_bases_axes(sites, place, tmp_path):
    imu = changed(tmp_path, ROVER, "<freejoint/>", f"<freejoint/>{sites}").posed().site(IMU_SITE)
    assert imu.xpos - [0, 0, 0.1] == pytest.approx(place)
    assert imu.xmat == pytest.approx(np.eye(3).ravel())


def test_an_imu_of_another_name_is_found_by_its_gyro(tmp_path):
    changed(tmp_path, ROVER, "<freejoint/>", '<freejoint/><site name="lidar"/><site name="xsens" pos="1 0 0"/>')
    robot = changed(tmp_path, tmp_path / "robot.xml", "<actuator>", '<sensor><gyro site="xsens"/></sensor><actuator>')
    assert list(robot.model.site(IMU_SITE).pos) == [1, 0, 0]


def test_it_is_held_in_the_air_until_it_has_a_command_and_gains(tmp_path):
    aloft = '<keyframe><key qpos="0 0 1 1 0 0 0 0 0 0 0"/></keyframe><actuator>'
    rover = SimulatedRobot(changed(tmp_path, ROVER, "<actuator>", aloft))
    rover.command(sample(WHEELS, velocity=[0] * 4))
    rover.advance(1.0)
    assert (rover.is_held, rover.time, rover.read_body().position[2]) == (True, 1, 1)
    assert rover.read_body().linear_acceleration == pytest.approx([0, 0, 9.81])
    rover.set_gains(sample(WHEELS, [0] * 4, [1] * 4))
    rover.advance(0.2)
    assert rover.read_body().linear_velocity[2] == pytest.approx(-9.81 * 0.2, rel=0.02)


def test_pd_runs_at_the_physics_rate_in_place_of_the_models_own_servo():
    cart = SimulatedRobot(load_robot(CART_POLE))
    cart.set_gains(sample(["rail"], [25], [10]))
    cart.command(sample(["rail"], [1.25], [0], [0]))
    cart.advance(0.4)
    critically_damped = 1.25 - (1 + 5 * 0.4) * math.exp(-5 * 0.4)
    assert cart.read_joints()[0][0] == pytest.approx(critically_damped, abs=0.005)


def test_effort_is_limited():
    cart = pushed_cart(1000)
    cart.advance(0.1)
    _, velocity, effort = cart.read_joints()
    assert (velocity[0], effort[0]) == pytest.approx((3, 30), rel=0.01)


def test_a_driver_with_a_timeout_only_damps_once_commands_stop_and_one_without_holds_the_last():
    torques = []
    for options in ({"timeout": 0.1}, {}):
        cart = pushed_cart(2, **options)
        cart.set_gains(sample(["rail"], [0], [3]))
        for seconds in (0.09, 0.02):
            cart.advance(seconds)
            _, velocity, torque = cart.read_joints()
            torques.append(torque[0] + 3 * velocity[0])
    assert torques == pytest.approx([2, 0, 2, 2], abs=0.02)


def test_commands_are_delayed():
    cart = pushed_cart(0, delay=0.02)
    cart.advance(0.1)
    cart.command(sample(["rail"], effort=[10]))
    cart.advance(0.05)
    assert cart.read_joints()[1][0] == pytest.approx(10 * 0.03, rel=0.01)


@pytest.mark.parametrize("rate", [60, 333])
def test_physics_keeps_pace_with_a_rate_that_is_no_multiple_of_its_step(rate):
    cart = pushed_cart(1)
    for _ in range(rate):
        cart.advance(1 / rate)
    assert cart.read_joints()[1][0] == pytest.approx(1, rel=0.003)


def test_noise_has_the_size_asked_for_and_follows_the_seed():
    def readings(seed):
        rover = SimulatedRobot(load_robot(ROVER), noise=Noise(0.01, 0.2, 0.04, 0.3, 0.5), seed=seed)
        rows = []
        for _ in range(1000):
            (position, velocity, _), body = rover.read_joints(), rover.read_body()
            tilt = 2 * body.orientation[0]
            rows.append([position[0], velocity[0], tilt, body.angular_velocity[0], body.linear_velocity[0]])
        return np.array(rows)

    assert readings(1).std(axis=0) == pytest.approx([0.01, 0.2, 0.04, 0.3, 0.5], rel=0.1)
    assert (readings(1) == readings(1)).all()
    assert (readings(1) != readings(2)).all()


def test_sensors_and_distance_follow_the_way_that_the_robot_faces(tmp_path):
    rover = SimulatedRobot(changed(tmp_path, ROVER, 'pos="0 0 0.1"', 'pos="3 0 0.1" euler="0 0 90"'))
    drive(rover, kd=2, speed=5)
    rover.advance(2.0)
    body = rover.read_body()
    assert body.orientation == pytest.approx([0, 0, 0.5**0.5, 0.5**0.5], abs=0.01)
    assert body.linear_velocity == pytest.approx([0.5, 0, 0], abs=0.01)
    assert (rover.distance(), rover.fell) == (pytest.approx(1, abs=0.03), False)


def test_a_robot_on_its_back_has_fallen(tmp_path):
    rover = SimulatedRobot(changed(tmp_path, ROVER, 'pos="0 0 0.1"', 'pos="0 0 0.1" euler="180 0 0"'))
    drive(rover, kd=0, speed=0)
    rover.advance(0.1)
    assert rover.fell


def test_bad_commands_are_refused_whole():
    cart = SimulatedRobot(load_robot(CART_POLE))
    cart.set_gains(sample(["rail"], [1], [1]))
    with pytest.raises(InputError, match=r"no joint 'rails'.*Did you mean 'rail'"):
        cart.command(sample(["rail", "rails"], [0, 0]))
    with pytest.raises(InputError, match="not finite"):
        cart.command(sample(["rail"], [math.nan]))
    cart.advance(0.1)
    assert cart.is_held


def test_an_explosion_is_an_error_and_no_silent_restart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log there.
    cart = SimulatedRobot(changed(tmp_path, CART_POLE, 'forcerange="-30 30"', ""))
    cart.set_gains(sample(["rail"], [0], [0]))
    cart.command(sample(["rail"], [0], [0], [1e15]))
    with pytest.raises(InputError, match="unstable"):
        cart.advance(1.0)


@pytest.mark.parametrize(
    ("text", "message"),
    [("<mujoco><worldbody>", "MuJoCo cannot load"), ("<mujoco/>", "no named hinge"), ("", "empty")],
)
def test_a_bad_model_is_named(tmp_path, text, message):
    (tmp_path / "robot.xml").write_text(text)
    with pytest.raises(InputError, match=f"robot.xml: .*{message}"):
        load_robot(tmp_path / "robot.xml")


def test_a_marker_is_no_floor(tmp_path):
    marker = '<worldbody><geom size="0.1" contype="0" conaffinity="0"/>'
    rover = SimulatedRobot(changed(tmp_path, ROVER, "<worldbody>", marker))
    drive(rover, kd=1, speed=0)
    rover.advance(0.5)
    assert not rover.fell


def test_no_joint_goes_limp_in_silence(tmp_path):
    cart = SimulatedRobot(changed(tmp_path, CART_POLE, 'joint="rail"', 'jointinparent="rail"'))
    assert list(cart.robot.torque_limits) == [30, 0]
    with pytest.raises(InputError, match="joint 'hinge' has no actuator"):
        cart.set_gains(sample(["rail", "hinge"], [1, 0], [1, 1]))


def test_included_files_count_towards_the_size_limit(tmp_path):
    (tmp_path / "robot.XML").write_text('<mujoco><include file="a.xml"/><include file="b.xml"/></mujoco>')
    for name in ("a.xml", "b.xml"):
        with (tmp_path / name).open("wb") as stream:
            stream.truncate(33 * 2**20)
    with pytest.raises(InputError, match=r"with the files that it includes, it is larger than the limit of 64 MiB"):
        load_robot(tmp_path / "robot.XML")
