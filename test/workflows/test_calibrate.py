"""Calibration finds what was changed in a simulated robot, from that robot's recording alone."""

import json
import shutil

import numpy as np
import pytest

pytest.importorskip("mujoco.batch")

from matplotlib.image import imread, imsave

from support import MODELS, ROVER, TEST_FOLDER
from support.policies import WHEELS, write_rover_policy
from support.recordings import rewritten
from support.rigs import QUADRUPED, WALK
from thrust_rl_ros.bags.align.recording import Recording
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.messages.encode import JointStateEncoder
from thrust_rl_ros.sim.flaws import SENSOR_NOISE, draw_flaws
from thrust_rl_ros.sim.model import load_robot
from thrust_rl_ros.sim.physics import Physics
from thrust_rl_ros.sim.record import record_simulated_run
from thrust_rl_ros.sim.robot import Noise
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.workflows.calibration import calibrate
from thrust_rl_ros.workflows.calibration.clips import choose_clips
from thrust_rl_ros.workflows.calibration.commands import Gains
from thrust_rl_ros.workflows.calibration.parameters import choose_parameters
from thrust_rl_ros.workflows.calibration.posterior import quantities

CART, BALANCE = MODELS / "cart_pole.xml", MODELS / "cart_pole_balance.onnx"
SLOW_AND_WEAK = """<custom>
  <numeric name="thrust_rl_ros/delay" data="0.012"/><numeric name="thrust_rl_ros/motor_strength" data="0.75"/>
</custom><worldbody>"""


def values_of(result):
    return {name: estimate.value for name, estimate in result.parameters.items()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("calibrate")


@pytest.fixture(scope="module")
def balancing(folder):
    text = CART.read_text().replace('damping="0.1"', 'damping="0.8" frictionloss="0.4"')
    (folder / "cart.xml").write_text(text.replace("<worldbody>", SLOW_AND_WEAK).replace('p="0.002"', 'p="0.001"'))
    noise = Noise(joint_position=0.0005, joint_velocity=0.01)
    record_simulated_run(BALANCE, folder / "cart.xml", folder / "cart.mcap", 12, exploration=0.2, noise=noise)
    return folder / "cart.mcap"


@pytest.fixture(scope="module")
def fitted_cart(balancing, folder):
    return calibrate(balancing, CART, folder / "fitted cart.xml")


@pytest.fixture(scope="module")
def drive(folder):
    (folder / "rover.xml").write_text(ROVER.read_text().replace("<worldbody>", SLOW_AND_WEAK))
    policy = write_rover_policy(folder / "rover.onnx", command_limits=[[-0.5, 0.5], [0, 0], [0, 0]])
    record_simulated_run(policy, folder / "rover.xml", folder / "drive.mcap", 6, exploration=1.0)
    return folder / "drive.mcap"


def test_a_flawed_robot_is_recovered_within_the_stated_intervals_and_written_whole(tmp_path):
    robot = load_robot(QUADRUPED)
    flaws, parameters = draw_flaws(robot, 4), choose_parameters(robot, np.ones(12))
    record_simulated_run(WALK, QUADRUPED, tmp_path / "walk.mcap", 15, noise=SENSOR_NOISE, flaws=flaws)
    result = calibrate(tmp_path / "walk.mcap", QUADRUPED, tmp_path / "fitted.xml", clips=36)
    true, found = quantities(robot, parameters, flaws.physics(robot)), result.parameters
    assert np.mean([abs(each.value - true[name]) < 1.96 * each.uncertainty for name, each in found.items()]) > 0.85
    for kind in ("zero", ("centre_of_mass:x", "centre_of_mass:y"), "strength_per_mass"):
        sizes = [
            (each.value - true[name], each.uncertainty, each.before - true[name])
            for name, each in found.items()
            if name.startswith(kind)
        ]
        error, uncertainty, flaw = np.linalg.norm(sizes, axis=0)
        assert max(error, uncertainty) < 0.6 * flaw
    assert (result.error_ratio < 0.5, "linear_velocity" in result.errors) == (True, True)
    assert found["strength_per_mass"].uncertainty < 0.7 * found["motor_strength"].uncertainty
    written = quantities(robot, parameters, Physics.of(load_robot(tmp_path / "fitted.xml")))
    assert written == pytest.approx(values_of(result), rel=1e-3, abs=1e-5)


def test_recordings_of_different_rates_each_give_their_share_of_clips(balancing, tmp_path):
    slower = rewritten(
        balancing,
        tmp_path / "slow.mcap",
        change=lambda topic, count, data: None if topic == "/joint_states" and count % 2 else data,
    )
    clips, _ = choose_clips([Recording(balancing), Recording(slower)], load_robot(CART), Gains(), 36, 0)
    assert (len(clips) in (36, 37), {clip.sensors["joint_position"].shape for clip in clips}) == (True, {(30, 2)})


def test_a_fixed_base_has_no_payload_and_its_motor_is_confounded_with_its_mass(fitted_cart):
    found = values_of(fitted_cart)
    assert ("payload" in found, list(fitted_cart.errors)) == (False, ["joint_position", "joint_velocity"])
    assert found["delay"] == pytest.approx(0.012, abs=0.001)
    assert found["motor_strength"] / (1 + found["armature:slider"]) == pytest.approx(0.75, abs=0.03)
    assert {fitted_cart.confounded[0].first, fitted_cart.confounded[0].second} == {"motor_strength", "armature:slider"}
    poor = [fitted_cart.parameters[name].poorly_determined for name in ("motor_strength", "delay")]
    assert (poor, fitted_cart.error_ratio < 0.2) == ([True, False], True)
    assert (fitted_cart.fitted_clips, fitted_cart.held_out_clips) == (26, 13)
    assert imread(fitted_cart.plot).std() > 0.05


def test_the_simulator_runs_the_written_model_with_its_delay_and_strength(fitted_cart, folder):
    from thrust_rl_ros.messages.decode import JointSample
    from thrust_rl_ros.sim.robot import SimulatedRobot

    def speeds(path):
        robot, none = SimulatedRobot(load_robot(path)), np.zeros(0)
        robot.set_gains(JointSample(0, ("slider",), np.zeros(1), np.zeros(1), none))
        robot.command(JointSample(0, ("slider",), none, none, np.array([10.0])))
        return [robot.advance(seconds) or robot.read_joints()[1][0] for seconds in (0.01, 0.05)]

    true = speeds(folder / "cart.xml")
    assert speeds(folder / "fitted cart.xml") == pytest.approx(true, abs=0.01)
    assert (true[0], speeds(CART)[1] > 1.5 * true[1]) == (0, True)


def test_training_runs_the_written_model_with_its_delay_and_strength(fitted_cart, folder):
    pytest.importorskip("torch")
    from support.training import factory_of

    def speed(path):
        environment = factory_of("cart_pole_robot_dqn", f"task.robot={path}", "task.randomise={}").make(1)
        start = environment.reset(seed=0)[0]
        return environment.step(np.array([4]))[0][0, 2] - start[0, 2]

    true = speed(folder / "cart.xml")
    assert speed(fitted_cart.model) == pytest.approx(true, rel=0.08)
    assert abs(speed(CART)) > 3 * abs(true) > 0


def test_a_model_that_is_right_already_fails_the_check(balancing, folder, tmp_path, capfd):
    arguments = ["calibrate", str(balancing), "--robot", str(folder / "cart.xml"), "-o", str(tmp_path / "out.xml")]
    assert main([*arguments, "--clips", "18"]) == 1
    text = capfd.readouterr().out
    assert "no improvement: keep the given model" in text
    assert "The data cannot tell motor_strength from armature:slider" in text
    assert load_robot(tmp_path / "out.xml").delay == pytest.approx(0.012, abs=0.001)


def test_gains_that_were_not_recorded_come_from_an_option_or_a_policy(drive, folder, tmp_path, capfd):
    bag = rewritten(drive, tmp_path / "drive.mcap", ["/recorded/joint_gains"])
    arguments = ["calibrate", str(bag), "--robot", str(ROVER), "-o", str(tmp_path / "out.xml"), "--json"]
    assert main(arguments) == 2
    assert "no gains (kp and kd) for front_right, " in capfd.readouterr().err
    found = []
    for options in (["--kp", "0", "--kd", "2"], ["--policy", str(folder / "rover.onnx")]):
        assert main([*arguments, *options]) == 0
        found.append(json.loads(capfd.readouterr().out))
    assert found[0] == found[1]
    # Skidding wheels chatter, which must not hold the fit at its start.
    assert found[0]["parameters"]["delay"]["value"] == pytest.approx(0.012, abs=0.001)
    assert found[0]["error_ratio"] < 0.4


@pytest.fixture
def dressed_cart(tmp_path):
    """The cart and pole in two files and three folders, with a mesh and a texture."""
    home = tmp_path / "my robot"
    (home / "parts").mkdir(parents=True)
    (home / "meshes").mkdir()
    (home / "meshes" / "flag.obj").write_text(
        "v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
    )
    imsave(home / "paint.png", np.eye(4))
    assets = """<compiler meshdir="meshes"/><include file="parts/cart.xml"/>
      <asset><mesh file="flag.obj"/><texture type="2d" file="paint.png"/></asset>"""
    (home / "scene.xml").write_text(f"<mujoco>{assets}</mujoco>")
    flag = '<geom type="mesh" mesh="flag" mass="0"/><body name="pole">'
    (home / "parts" / "cart.xml").write_text(CART.read_text().replace('<body name="pole">', flag))
    return home / "scene.xml"


def test_a_model_with_includes_and_meshes_becomes_one_file_that_moves_with_them(balancing, dressed_cart, tmp_path):
    result = calibrate(balancing, dressed_cart, dressed_cart.parent / "new" / "fitted.xml", clips=12)
    moved = shutil.move(dressed_cart.parent, tmp_path / "elsewhere")
    shutil.rmtree(moved / "parts")
    written = load_robot(moved / "new" / "fitted.xml")
    assert (written.model.nmeshvert, written.model.ntex) == (4, 1)
    assert written.delay == pytest.approx(values_of(result)["delay"], rel=1e-4)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("scene.xml", "this is the given robot"),
        ("parts/cart.xml", "a file that it includes"),
        ("paint.xml", "would replace paint.png"),
        ("fitted.urdf", "ends in .xml"),
        ("paint.png/fitted.xml", "cannot write"),
    ],
)
def test_no_output_spoils_the_given_robot(balancing, dressed_cart, out, message):
    def contents():
        return {path: path.read_bytes() for path in dressed_cart.parent.rglob("*.*")}

    before = contents()
    with pytest.raises(InputError, match=message):
        calibrate(balancing, dressed_cart, dressed_cart.parent / out, clips=12)
    assert contents() == before


def test_no_output_goes_into_a_bags_folder(tmp_path):
    bag = shutil.copytree(TEST_FOLDER / "data" / "whole_run_v1", tmp_path / "run")
    for given in (bag, bag / "whole_run_v1_0.mcap"):
        with pytest.raises(InputError, match="this would change the bag"):
            calibrate(given, CART, bag / "fitted.xml")


def joints_as(position, velocity):
    encode = JointStateEncoder(["slider", "hinge"])
    return lambda topic, count, data: (
        data[:12] + encode(0, position, velocity, 0)[12:] if topic == "/joint_states" else data
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda topic, count, data: None if topic == "/recorded/joint_commands" else data,
            "no joint commands.*/joint_states",
        ),
        (lambda topic, count, data: data if count < 100 else None, "needs 12 clips.*Record for longer"),
        (lambda topic, count, data: data if count < 1 else None, "needs 12 clips"),
        (lambda topic, count, data: None if topic == "/joint_states" and count % 15 else data, "come at 13.3 Hz"),
        (lambda topic, count, data: None if topic == "/joint_states" and count % 50 < 10 else data, "span a gap"),
        (
            lambda topic, count, data: None if topic == "/recorded/joint_commands" and count > 50 else data,
            "lack commands",
        ),
        (joints_as(0.1, 0), "show no motion.*Record the robot while it moves"),
        (joints_as(0.1, np.nan), "joint_velocity is never complete"),
    ],
)
def test_a_recording_that_cannot_be_used_says_why(balancing, tmp_path, change, message):
    bag = rewritten(balancing, tmp_path / "bad.mcap", change=change)
    with pytest.raises(InputError, match=f"bad.mcap: .*{message}"):
        calibrate(bag, CART, tmp_path / "out.xml")
    assert list(tmp_path.iterdir()) == [bag]


def test_other_bad_input_gets_one_message(balancing, drive, tmp_path):
    from thrust_rl_ros.bags.settings import BagSettings

    for bag, robot, options, message in [
        (CART, CART, {}, "cart_pole.xml: "),
        (balancing, balancing, {}, "MuJoCo cannot load this robot"),
        (balancing, ROVER, {}, f"has no joint {WHEELS[1]}.*slider, hinge"),
        (rewritten(drive, tmp_path / "blind.mcap", ["/imu/data"]), ROVER, {}, "needs a topic such as /imu/data"),
        (drive, ROVER, {"settings": BagSettings(imu_roll=3.1)}, "show a fall.*check imu_roll"),
        (balancing, CART, {"policy": WALK}, "the robot has no joint 'front_left_hip'"),
        (balancing, CART, {"kd": np.nan}, "negative or not finite"),
        (balancing, CART, {"clips": 11}, "at least 12 clips"),
    ]:
        with pytest.raises(InputError, match=message):
            calibrate(bag, robot, tmp_path / "out.xml", **options)


def test_only_the_same_commands_unedited_output_is_replaced(balancing, tmp_path):
    out, other_robot = tmp_path / "fitted.XML", shutil.copy(CART, tmp_path / "other.xml")
    for _ in range(2):
        calibrate(balancing, CART, out, clips=12)
    fitted = out.read_bytes()
    for robot, there in ((other_robot, fitted), (CART, fitted.replace(b"<mujoco", b"<mujoco ")), (CART, b"<mujoco/>")):
        out.write_bytes(there)
        with pytest.raises(InputError, match="is not this command's earlier output"):
            calibrate(balancing, robot, out, clips=12)
        assert out.read_bytes() == there
