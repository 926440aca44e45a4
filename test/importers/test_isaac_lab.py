import re

import numpy as np
import onnx
import pytest
from onnx import helper

from support.importing import BIPED, LEGS, WAIST, assert_acts_like, imported, step, write_network, write_yaml
from support.policies import network
from thrust_rl_ros.utils.errors import InputError

ORDER = ["left_hip", "right_hip", WAIST[0], "left_knee", "right_knee", *WAIST[1:]]
POSE = np.array([-0.1, -0.1, 0, 0.3, 0.3, 0, 0])
OBSERVATIONS, ACTIONS = "isaaclab.envs.mdp.observations", "isaaclab.envs.mdp.actions.joint_actions"
ENV_YAML = f"""\
viewer: {{eye: !!python/tuple [7.5, 7.5, 7.5], hook: !!python/object/apply:os.getcwd []}}
sim: {{dt: 5e-3}}
decimation: 4
scene:
  robot:
    init_state:
      joint_pos: {{.*_hip: -0.1, .*_knee: 0.3}}
    actuators:
      legs:
        class_type: isaaclab.actuators.actuator_pd:DCMotor
        joint_names_expr: [.*_hip, .*_knee]
        stiffness: {{.*_hip: 100.0, .*_knee: 150.0}}
        damping: 2.0
        effort_limit: 88
        effort_limit_sim: 1.0e+9
        velocity_limit: 30
      waist: {{joint_names_expr: [waist.*], stiffness: 200, damping: 5, effort_limit_sim: 25, velocity_limit_sim: 20}}
observations:
  policy:
    concatenate_terms: true
    history_length: null
    flatten_history_dim: true
    base_lin_vel: null
    gyro: {{func: "{OBSERVATIONS}:base_ang_vel", scale: 0.2, clip: !!python/tuple [-1, 1], history_length: 2}}
    velocity_commands: {{func: "{OBSERVATIONS}:generated_commands", params: {{command_name: base_velocity}}}}
    joint_pos:
      func: {OBSERVATIONS}:joint_pos_rel
      params: {{asset_cfg: {{joint_names: null, joint_ids: !!python/object/apply:builtins.slice [null, null, null]}}}}
    joint_vel:
      func: {OBSERVATIONS}:joint_vel_rel
      params: {{asset_cfg: {{joint_names: [.*_knee, left_hip], preserve_order: false}}}}
    actions: {{func: "{OBSERVATIONS}:last_action", history_length: 0}}
  critic:
    secret: {{func: my.module:secret}}
actions:
  joint_pos:
    class_type: {ACTIONS}:JointPositionAction
    joint_names: [.*_knee, .*_hip]
    preserve_order: true
    scale: {{.*_knee: 0.5}}
    offset: 0.0
    use_default_offset: true
    clip: {{left_knee: !!python/tuple [0.25, 0.35]}}
commands:
  base_velocity:
    class_type: isaaclab.envs.mdp.commands.velocity_command:UniformVelocityCommand
    ranges: {{lin_vel_x: [-1, 1], lin_vel_y: [-0.5, 0.5], ang_vel_z: [-0.4, 0.4], heading: null}}
terminations:
  tilt: {{func: isaaclab.envs.mdp.terminations:bad_orientation, params: {{limit_angle: 0.8}}}}
"""
DRIVEN, SEEN = ["left_knee", "right_knee", "left_hip", "right_hip"], ["left_hip", "left_knee", "right_knee"]


def write_env(folder, *replacements, inputs=23):
    text = ENV_YAML
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    write_yaml(folder / "params" / "env.yaml", {}).write_text(text)
    return write_network(folder / "exported" / "policy.onnx", inputs, 4)


def write_descriptors(folder, stiffness=0.0, leave_out=""):
    def term(name, overloads=(), **more):
        return {"name": name, "full_path": f"{OBSERVATIONS}.{name}", "overloads": dict(overloads), **more}

    terms = [
        term("base_ang_vel", {"scale": 0.2, "clip": [-1, 1], "history_length": 2, "flatten_history_dim": True}),
        term("generated_commands", shape=[3]),
        term("joint_pos_rel", joint_names=ORDER, joint_pos_offsets=POSE.tolist()),
        term("joint_vel_rel", joint_names=SEEN),
        term("last_action", {"history_length": 0, "scale": None}),
    ]
    action = {"full_path": f"{ACTIONS}.JointPositionAction", "joint_names": DRIVEN, "scale": [0.5, 0.5, 1, 1]}
    action |= {"offset": [0.3, 0.3, -0.1, -0.1], "clip": [[0.25, 0.35], *([-np.inf, np.inf] for _ in range(3))]}
    robot = {"joint_names": ORDER, "default_joint_pos": POSE.tolist(), "default_joint_pos_limits": [[-2, 2]] * 7}
    robot |= {"default_joint_stiffness": [stiffness] * 7, "default_joint_damping": [stiffness / 20] * 7}
    document = {"actions": [action], "articulations": {"robot": robot}, "scene": {"dt": 0.02, "physics_dt": 0.005}}
    document["observations"] = {"policy": [each for each in terms if each["name"] != leave_out]}
    write_yaml(folder / "io_descriptors" / "IO_descriptors.yaml", document)
    return write_network(folder / "exported" / "policy.onnx", 23, 4)


def training(weights, bound=np.inf):
    rates, actions = [], [np.zeros(4)]

    def loop(s):
        rates.extend([s.gyro.clip(-1, 1) * 0.2] * (1 if rates else 2))
        observation = np.concatenate([*rates[-2:], s.command, s.q(ORDER) - POSE, s.dq(SEEN), actions[-1]])
        actions.append((observation @ weights).clip(-bound, bound))
        return (actions[-1] * [0.5, 0.5, 1, 1] + [0.3, 0.3, -0.1, -0.1]).clip([0.25, -9, -9, -9], [0.35, 9, 9, 9])

    return loop


def test_env_yaml_acts_like_the_training_with_joints_level_by_level(tmp_path):
    weights = write_env(tmp_path)
    write_network(tmp_path / "exported" / "policy.pt", 23, 4)
    write_yaml(tmp_path / "params" / "agent.yaml", {"clip_actions": 0.2, "obs_groups": {}})
    runner = imported(tmp_path, BIPED)
    assert_acts_like(runner, training(weights, 0.2), DRIVEN)
    spec = runner.spec
    assert (spec.joint_names, list(spec.kp), spec.control_dt) == (ORDER, [100, 100, 200, 150, 150, 200, 200], 0.02)
    assert (spec.limits.tilt, spec.limits.velocity[1:3], spec.command_limits[2]) == (0.8, [30, 20], (-0.4, 0.4))
    assert all(
        text in runner.assumed
        for text in ("listed the joints as left_hip, right_hip", "No action drives waist_yaw_joint")
    )


def test_env_yaml_without_a_robot_needs_the_joints(tmp_path):
    write_env(tmp_path)
    with pytest.raises(InputError, match=r"names no joints.*--joints"):
        imported(tmp_path, robot=None)
    spec = imported(tmp_path, robot=None, joints=[*LEGS, *WAIST]).spec
    assert (spec.joint_names, spec.limits.torque) == ([*LEGS, *WAIST], [88] * 4 + [25] * 3)


def test_patterns_meet_a_robot_with_other_names_through_renaming(tmp_path):
    write_env(tmp_path, ("_knee", "_calf"))
    with pytest.raises(InputError, match=r"'.\*_calf' matches none.*--rename"):
        imported(tmp_path, BIPED)
    assert imported(tmp_path, BIPED, rename=["*_calf=*_knee"]).spec.action_joints == DRIVEN


@pytest.mark.parametrize(("flatten", "layout"), [("true", "term_major"), ("false", "frame_major")])
def test_a_groups_history_replaces_that_of_its_terms(tmp_path, flatten, layout):
    write_env(tmp_path, ("length: null", "length: 3"), ("history_dim: true", f"history_dim: {flatten}"), inputs=60)
    spec = imported(tmp_path, BIPED).spec
    assert ({term.history_length for term in spec.observation}, spec.history.layout) == ({3}, layout)


def test_wheels_take_velocities_and_their_angle_is_not_seen(tmp_path):
    wheels = f"  wheels: {{class_type: '{ACTIONS}:JointVelocityAction', joint_names: [.*_knee], scale: 5.0}}\ncommands:"
    blind = "robot_lab.mdp:joint_pos_rel_without_wheel\n      params: {wheel_asset_cfg: {joint_names: .*_knee}, "
    write_env(
        tmp_path,
        ("[.*_knee, .*_hip]", "[.*_hip]"),
        ("{.*_knee: 0.5}", "0.5"),
        ("{left_knee: !!python/tuple [0.25, 0.35]}\ncommands:", "null\n" + wheels),
        ("150.0", "0.0"),
        (f"{OBSERVATIONS}:joint_pos_rel\n      params: {{", blind),
    )
    spec = imported(tmp_path, BIPED).spec
    assert (spec.action.mode, spec.action.scale) == (["position"] * 2 + ["velocity"] * 2, [0.5, 0.5, 5, 5])
    assert spec.observation[2].scale == [1, 1, 1, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("base_lin_vel: null", f"scan: {{func: '{OBSERVATIONS}:height_scan'}}", "unknown observation term 'scan'"),
        ("scale: 0.2,", "scale: 0.2, modifiers: [{func: a:b}],", "gyro: its modifiers"),
        ("actuator_pd:DCMotor", "actuator_net:ActuatorNetLSTM", "have no stiffness.*--set kp="),
        ("JointPositionAction", "DifferentialInverseKinematicsAction", "unknown action"),
        ("UniformVelocityCommand", "UniformPose2dCommand", "no velocity.*--extra velocity_commands=SIZE"),
        ("    init_state:", "    joint_ordering: robot_schema\n    init_state:", "open.*--choose joints=breadth_first"),
        ("    history_length: null", "    frame_stack: 3", "unknown observations.policy.frame_stack, which may change"),
        ("history_length: 0}", "history_length: 0, params: {offset: 2}}", "unknown actions.params.offset"),
        ("    offset: 0.0", "    offset: 0.0\n    alpha: 0.9", "unknown joint_pos.alpha"),
        ("[waist.*]", "[waist(]", "no regular expression"),
        ("  policy:", "  actor:", "no observations.policy"),
    ],
)
def test_what_cannot_be_known_is_refused(tmp_path, old, new, message):
    write_env(tmp_path, (old, new))
    with pytest.raises(InputError, match=message):
        imported(tmp_path, BIPED)


def test_descriptors_need_no_robot_and_act_like_the_training(tmp_path):
    weights = write_descriptors(tmp_path, stiffness=40.0)
    runner = imported(tmp_path, robot=None)
    assert_acts_like(runner, training(weights), DRIVEN)
    assert (runner.spec.joint_names, runner.spec.kd[0], runner.spec.limits.position[0]) == (ORDER, 2, (-2, 2))


def test_gains_of_zero_are_refused_until_a_flag_or_env_yaml_gives_them(tmp_path):
    write_descriptors(tmp_path)
    with pytest.raises(InputError, match=r"all zero.*--set kp=... --set kd="):
        imported(tmp_path, robot=None)
    assert list(imported(tmp_path, robot=None, changes=["kp={.*: 9, .*_hip: 8}", "kd=1"]).spec.kp) == [8, 8] + [9] * 5
    write_env(tmp_path)
    assert imported(tmp_path, robot=None).spec.kp[3] == 150


def test_a_term_that_the_descriptors_leave_out_is_never_skipped(tmp_path):
    weights = write_descriptors(tmp_path, stiffness=40.0, leave_out="generated_commands")
    with pytest.raises(InputError, match=r"takes 23 values, but the terms give 20.*leave out terms"):
        imported(tmp_path, robot=None)
    write_env(tmp_path)
    assert_acts_like(imported(tmp_path, robot=None), training(weights), DRIVEN)


def test_descriptors_beside_the_network_take_the_agents_clip(tmp_path):
    weights = write_descriptors(tmp_path, stiffness=40.0)
    (tmp_path / "io_descriptors" / "IO_descriptors.yaml").rename(tmp_path / "exported" / "io.yml")
    write_yaml(tmp_path / "params" / "agent.yaml", {"clip_actions": 0.2})
    assert_acts_like(imported(tmp_path, robot=None), training(weights, 0.2), DRIVEN)


def test_a_new_default_position_moves_the_targets_too(tmp_path):
    write_env(tmp_path)
    runner = imported(tmp_path, BIPED, changes=["default_position.0=0.5", "action.scale=0"])
    assert step(runner, [0] * 7, joint_velocity=[0] * 7, angular_velocity=[0] * 3).position[0] == 0.5


LIMB_BY_LIMB = [*LEGS, *WAIST]
NEWTON = ("{dt: 5e-3}", "{dt: 5e-3, physics: {class_type: 'isaaclab_newton.physics:NewtonMJWarpManager'}}")


def ordering(value):
    return "    init_state:", f"    joint_ordering: {value}\n    init_state:"


@pytest.mark.parametrize(
    ("changes", "order"),
    [
        ([NEWTON], LIMB_BY_LIMB),
        ([ordering("mjwarp")], LIMB_BY_LIMB),
        ([NEWTON, ordering("physx")], ORDER),
        ([ordering(ORDER[::-1])], ORDER[::-1]),
    ],
)
def test_the_joints_come_in_the_stated_order_or_else_the_simulators(tmp_path, changes, order):
    write_env(tmp_path, *changes)
    assert imported(tmp_path, BIPED).spec.joint_names == order


def test_the_words_of_release_3_are_understood(tmp_path):
    write_env(
        tmp_path,
        ("history_length: null", "history_length: 3\n    history_order: time"),
        ("effort_limit: 88", "actuator_effort_limit: 18\n        armature: 0.02"),
        ("velocity_limit: 30", "actuator_velocity_limit: 15.7"),
        ("velocity_limit_sim: 20", "joint_velocity_limit: 9"),
        (':base_ang_vel",', ':pva_projected_gravity", delay_min_lag: 2, delay_max_lag: 3,'),
        inputs=60,
    )
    spec = imported(tmp_path, BIPED).spec
    assert (spec.history.layout, spec.observation[0].term, spec.observation[0].delay) == (
        "frame_major",
        "projected_gravity",
        2,
    )
    assert (spec.limits.torque[0], spec.limits.velocity[1:3], spec.armature[1:3]) == (18, [15.7, 9], [0.02, 0])


def test_an_old_release_may_have_ignored_the_order_of_an_action_on_all_joints(tmp_path):
    every = (
        ("[.*_knee, .*_hip]", "[.*_knee, .*_hip, waist.*]"),
        (f"class_type: {ACTIONS}", "class_type: omni.isaac.lab.mdp"),
    )
    write_env(tmp_path, *every)
    write_network(tmp_path / "exported" / "policy.onnx", 26, 7)
    with pytest.raises(InputError, match=r"--choose action_order=as_listed\|simulator"):
        imported(tmp_path, BIPED)
    assert imported(tmp_path, BIPED, choose={"action_order": "simulator"}).spec.action_joints == ORDER


@pytest.mark.parametrize("agent", [{"empirical_normalization": True}, {"actor": {"obs_normalization": True}}])
def test_a_normaliser_that_the_export_lost_is_refused(tmp_path, agent):
    write_env(tmp_path)
    write_yaml(tmp_path / "params" / "agent.yaml", agent)
    with pytest.raises(InputError, match=r"normalised the observation.*--ignore (\w+)") as refusal:
        imported(tmp_path, BIPED)
    imported(tmp_path, BIPED, ignore=[str(refusal.value).split()[-1].rstrip(".")])
    nodes = [
        helper.make_node("Sub", ["obs", "mean"], ["centred"]),
        helper.make_node("MatMul", ["centred", "w"], ["actions"]),
    ]
    weights = {"mean": np.ones((1, 23), np.float32), "w": np.eye(23, 4, dtype=np.float32)}
    onnx.save(network(nodes, {"obs": [1, 23]}, {"actions": [1, 4]}, weights), tmp_path / "exported" / "policy.onnx")
    imported(tmp_path, BIPED)


def test_a_model_may_have_a_spare_joint_and_other_endings(tmp_path):
    write_env(tmp_path, ("[.*_knee, .*_hip]", "[.*]"))
    write_network(tmp_path / "exported" / "policy.onnx", 26, 7)
    spare = '<body><joint name="spare_joint"/><geom size="0.1"/></body></worldbody>'
    text = re.sub(r'"(left|right)_(hip|knee)"', r'"\1_\2_joint"', BIPED.read_text()).replace("</worldbody>", spare)
    (tmp_path / "robot.xml").write_text(text)
    assert imported(tmp_path, tmp_path / "robot.xml").spec.joint_names[:3] == [
        "left_hip_joint",
        "right_hip_joint",
        WAIST[0],
    ]
