"""URDF and xacro files as robots, and what is read of an MJCF's actuators."""

import math
import shutil

import numpy as np
import pytest

from support import DOG
from support.policies import contract, echo
from support.rigs import LEGS
from support.unitree import DOG_TASK, GO2_NAMES, go2_walker
from thrust_rl_ros import write_policy
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.learn.envs.factory import make_env_factory
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.messages.decode import JointSample
from thrust_rl_ros.sim import ros_packages
from thrust_rl_ros.sim.joint_orders import joint_orders
from thrust_rl_ros.sim.model import IMU_SITE, load_robot
from thrust_rl_ros.sim.robot import SimulatedRobot
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.workflows.check.run import check

MASS = '<inertial><mass value="2"/><inertia ixx="0.1" iyy="0.1" izz="0.1" ixy="0" ixz="0" iyz="0"/></inertial>'
LIMIT = '<limit lower="-1" upper="2" effort="5" velocity="3"/>'
HINGE = f'<joint name="j" type="revolute"><parent link="a"/><child link="b"/>{LIMIT}</joint>'
BOLT = '<link name="world"/><joint name="bolt" type="fixed"><parent link="world"/><child link="a"/></joint>'


def urdf(folder, a=MASS, b=MASS, joint=HINGE, more="", name="r.urdf", **options):
    text = f'<robot name="r"><link name="a">{a}</link><link name="b">{b}</link>{joint}{more}</robot>'
    (folder / name).write_text(options.get("before", "") + text, encoding=options.get("encoding", "utf-8"))
    return folder / name


def test_a_xacro_keeps_its_mass_and_gets_a_free_base_motors_and_its_imu():
    robot = load_robot(DOG)
    assert robot.model.body_mass.sum() == pytest.approx(12)
    assert robot.model.body(robot.base).name == "base"
    assert (robot.actuated, set(robot.torque_limits)) == (12, {23.7})
    assert robot.model.site(IMU_SITE).pos == pytest.approx([0.02, 0, 0.01])
    assert robot.model.dof_armature[6:].min() > 0.005
    assert [file.name for file in robot.source.files] == ["dog.urdf.xacro", "leg.xacro"]
    assert all(word in " ".join(robot.notes) for word in ("xacro has run", "is free", "rotor inertia", "collide"))


def test_a_policy_imports_with_the_velocity_limits_and_passes_its_check(tmp_path):
    policy = go2_walker(tmp_path, changes=["limits.velocity=null"])
    assert read_policy(policy).spec.limits.velocity == [2 * 30] * 12
    result = check(policy, DOG, seconds=3, sweeps=False, plot=tmp_path / "p.png")
    assert result.passed
    assert any("is free" in note for note in result.notes)


def test_a_task_takes_a_xacro():
    factory = make_env_factory(load_recipe("quadruped_ppo", DOG_TASK))
    assert factory.tables.spec.joint_names == [GO2_NAMES[name] for name in LEGS]
    assert factory.notes


def test_only_a_link_named_world_bolts_a_robot_down(tmp_path):
    assert load_robot(urdf(tmp_path)).base is not None
    robot = load_robot(urdf(tmp_path, more=BOLT))
    assert (robot.base, robot.position_limits.tolist(), robot.velocity_limits(["j"])) == (None, [[-1, 2]], [3])


@pytest.mark.parametrize(
    "options",
    [
        {"name": "r.xml"},
        {"name": "r.URDF"},
        {"encoding": "utf-8-sig"},
        {"encoding": "utf-16"},
        {"before": '\n<?xml version="1.0"?>\r\n<!-- <mujoco> -->\r\n', "name": "r.xml"},
    ],
    ids=str,
)
def test_a_urdf_is_known_however_it_is_saved(tmp_path, options):
    assert load_robot(urdf(tmp_path, **options)).model.body_mass.sum() == 4


def test_a_motor_cannot_drive_its_joint_past_the_velocity_limit(tmp_path):
    wheel = HINGE.replace("revolute", "continuous")
    robot = SimulatedRobot(load_robot(urdf(tmp_path, joint=wheel, more=BOLT)))
    robot.set_gains(JointSample(0, ("j",), np.zeros(1), np.zeros(1), np.zeros(0)))
    robot.command(JointSample(0, ("j",), np.zeros(1), np.zeros(1), np.full(1, 9.0)))
    robot.advance(2)
    position, velocity, _ = robot.read_joints()
    assert position[0] > 5
    assert 3 <= velocity[0] < 3.2


@pytest.mark.parametrize("ending", ["stl", "obj", "dae"])
@pytest.mark.parametrize("uri", ["package://arm/meshes/box", "../meshes/box", "file://{}/meshes/box"])
def test_a_collision_mesh_is_found_and_keeps_its_size(tmp_path, ending, uri):
    import trimesh

    for folder in ("meshes", "urdf"):
        (tmp_path / folder).mkdir()
    trimesh.creation.box((100, 200, 300)).export(tmp_path / "meshes" / f"box.{ending}")
    mesh = f'<mesh filename="{uri.format(tmp_path)}.{ending}" scale="0.001 0.001 0.001"/>'
    robot = load_robot(urdf(tmp_path / "urdf", b=f"{MASS}<collision><geometry>{mesh}</geometry></collision>"))
    assert sorted(np.ptp(robot.model.mesh_vert, axis=0)) == pytest.approx([0.1, 0.2, 0.3], abs=1e-6)
    assert robot.model.body_mass.sum() == 4


def test_a_package_is_found_beside_another_or_where_it_is_installed(tmp_path, monkeypatch):
    shutil.copytree(DOG.parents[1], tmp_path / "install" / "share" / "dog_description")
    (tmp_path / "src" / "mine").mkdir(parents=True)
    mine = shutil.copy(DOG, tmp_path / "src" / "mine" / "dog.xacro")
    with pytest.raises(InputError, match=r"package 'dog_description' was not found\. Source its workspace"):
        load_robot(mine)
    with monkeypatch.context() as patch:
        patch.setenv("AMENT_PREFIX_PATH", str(tmp_path / "install"))
        assert load_robot(mine).actuated == 12
    shutil.copytree(DOG.parents[1], tmp_path / "src" / "dog_description")
    assert load_robot(mine).actuated == 12


@pytest.mark.parametrize(
    ("b", "note", "mass"),
    [
        (MASS.replace('izz="0.1"', 'izz="0.9"'), "inertia of b is impossible", 4),
        (MASS.replace('ixy="0"', 'ixy="1"'), "inertia of b is impossible", 4),
        ('<collision><geometry><sphere radius="1"/></geometry></collision>', "have no mass, and weigh 1 g: b", 2.001),
    ],
)
def test_a_link_that_cannot_exist_is_mended_and_named(tmp_path, b, note, mass):
    robot = load_robot(urdf(tmp_path, b=b))
    assert note in " ".join(robot.notes)
    assert robot.model.body_mass.sum() == pytest.approx(mass)


def test_an_effort_of_zero_is_no_limit_and_a_mimic_joint_has_no_motor(tmp_path):
    mimic = HINGE.replace('"j"', '"k"').replace('"b"', '"c"').replace("</joint>", '<mimic joint="j"/></joint>')
    unlimited = HINGE.replace('effort="5" velocity="3"', 'effort="0" velocity="0"')
    robot = load_robot(urdf(tmp_path, joint=unlimited, more=f'<link name="c">{MASS}</link>{mimic}'))
    assert (robot.joint_names, robot.torque_limits.tolist()) == (["j", "k"], [math.inf, 0])
    assert (robot.velocity_limits(["j"]), "have no limit: j." in " ".join(robot.notes)) == (None, True)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"more": "<link"}, "not valid XML"),
        ({"joint": HINGE.replace('"5"', '"5,5"')}, "effort limit of joint 'j' is '5,5'"),
        ({"joint": HINGE.replace('"b"', '"c"')}, "MuJoCo cannot load this robot"),
        ({"b": '<collision><geometry><mesh filename="package://x/m.stl"/></geometry></collision>'}, "workspace of 'x'"),
        ({"more": "".join(f'<link name="l{n}"/>' for n in range(500))}, "502 links"),
    ],
    ids=["syntax", "comma", "no such link", "no mesh", "too many"],
)
def test_a_bad_urdf_gets_one_message(tmp_path, parts, message):
    with pytest.raises(InputError, match=f"r.urdf: .*{message}"):
        load_robot(urdf(tmp_path, **parts))


def test_macros_that_grow_without_end_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(ros_packages, "_SECONDS_TO_EXPAND", 1)
    twice = '<xacro:if value="${n}"><xacro:m n="${n-1}"/><xacro:m n="${n-1}"/></xacro:if>'
    macro = f'<xacro:macro name="m" params="n">{twice}</xacro:macro>'
    (tmp_path / "r.xacro").write_text(
        f'<robot xmlns:xacro="http://ros.org/wiki/xacro">{macro}<xacro:m n="50"/></robot>'
    )
    with pytest.raises(InputError, match="did not finish within the limit"):
        load_robot(tmp_path / "r.xacro")


def test_a_urdf_gives_the_motors_an_order_only_if_it_is_a_unitree_robots(tmp_path):
    dog = load_robot(DOG)
    assert joint_orders(load_robot(urdf(tmp_path)), ["j"]).keys().isdisjoint({"motors", "unitree"})
    assert joint_orders(dog, dog.joint_names)["unitree"][::3] == [
        f"{leg}_hip_joint" for leg in ("FR", "FL", "RR", "RL")
    ]


@pytest.mark.parametrize(("kind", "limit"), [("revolute", 6), ("continuous", 3)])
def test_on_a_free_base_a_limb_may_pass_its_motors_top_speed_and_a_wheel_may_not(kind, limit, tmp_path):
    path = urdf(tmp_path)
    path.write_text(path.read_text().replace("revolute", kind))
    assert load_robot(path).velocity_limits(["j"]) == [limit]


def test_a_check_records_the_velocity_limits_that_a_contract_lacks(tmp_path):
    write_policy(echo(1), contract(joint_names=["j"], default_position=0, action={"scale": 0}), tmp_path / "p.onnx")
    check(tmp_path / "p.onnx", urdf(tmp_path, more=BOLT), seconds=2, plot=tmp_path / "p.png")
    assert read_policy(tmp_path / "p.onnx").evidence.simulation.robot.velocity == [3]


def mjcf(folder, actuators, option=""):
    body = '<body><joint name="j"/><geom size="0.1"/></body>'
    (folder / "r.xml").write_text(
        f"<mujoco>{option}<worldbody>{body}</worldbody><actuator>{actuators}</actuator></mujoco>"
    )
    return folder / "r.xml"


@pytest.mark.parametrize(
    "actuators",
    [
        '<motor joint="j" ctrlrange="-2 2"/><motor joint="j" ctrlrange="-1 1" gear="3"/>',
        '<dcmotor joint="j" motorconst="0.1" resistance="0.5" ctrlrange="-24 24" gear="6"/>',
        '<dcmotor joint="j" nominal="24 3 100" ctrlrange="-24 24"/>',
        '<dcmotor joint="j" motorconst="0.1" resistance="0.5" saturation="2 0 0" ctrlrange="-24 24" gear="6"/>',
        '<dcmotor joint="j" motorconst="0.1" resistance="2" input="pos" controller="99 0 0 0 0 24" ctrlrange="-3 3"/>',
        '<motor joint="j" ctrlrange="-2 2"/><motor joint="j" ctrlrange="-7 7" group="2"/>',
    ],
)
def test_a_torque_limit_is_what_mujoco_gives_at_full_control(tmp_path, actuators):
    import mujoco

    if "dcmotor" in actuators and mujoco.mj_version() < 4_000_000:
        pytest.skip("these are the dcmotors of MuJoCo 4")
    path = mjcf(tmp_path, actuators, '<option actuatorgroupdisable="2"/>')
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_path(str(path)))
    data.ctrl[:] = 1e3
    mujoco.mj_forward(model, data)
    assert load_robot(path).torque_limits == pytest.approx(data.qfrc_actuator)


def test_an_actuators_delay_is_the_robots_unless_one_was_measured(tmp_path):
    motor = '<motor joint="j" delay="0.012" nsample="10"/>'
    assert load_robot(mjcf(tmp_path, motor)).delay == 0.012
    measured = '<custom><numeric name="thrust_rl_ros/delay" data="0.02"/></custom>'
    assert load_robot(mjcf(tmp_path, motor, measured)).delay == 0.02
