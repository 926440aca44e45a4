import numpy as np
import pytest
from onnx import helper

from support import CART_POLE
from support.framework_files import write_mjlab
from support.importing import (
    imported,
    step,
    write_yaml,
)
from support.policies import WHEELS, linear, network
from thrust_rl_ros.utils.errors import InputError


def test_mjlab_needs_no_robot_and_says_what_it_assumed(tmp_path):
    write_mjlab(tmp_path / "run.onnx")
    runner = imported(tmp_path, robot=None)
    assert (runner.spec.joint_names, list(runner.spec.kp), runner.spec.control_dt) == (WHEELS, [10, 11, 12, 13], 0.02)
    assert step(runner, [1.1, 0.2, 0.3, -0.6]).position == pytest.approx([0.6, 0.2, 0.3, -0.1])
    assert any("--control-dt" in assumption for assumption in runner.spec.origin.assumptions)
    told = imported(tmp_path, control_dt=0.01).spec
    assert told.control_dt == 0.01
    assert not any("--control-dt" in assumption for assumption in told.origin.assumptions)


def test_mjlab_scale_clip_and_history_are_read(tmp_path):
    shaping = {
        "scale": "2.000;2.000;1.000;1.000,1.000",
        "clip": "-1.000;1.000,-inf;inf",
        "history_length": "2.000,0.000",
    }
    metadata = {f"observation_terms_{key}": text for key, text in shaping.items()}
    write_mjlab(tmp_path / "run.onnx", linear(np.eye(11, 4)), **metadata)
    runner = imported(tmp_path)
    step(runner, [9, 0.7, 0.8, 0.4])
    assert step(runner, [0] * 4).action == pytest.approx([2, 1, 0.5, 0])


def test_mjlab_recurrent_state_is_carried(tmp_path):
    nodes = [helper.make_node("Add", ["obs", "h_in"], ["h_out"]), helper.make_node("Neg", ["h_out"], ["actions"])]
    model = network(nodes, {"obs": [1, 4], "h_in": [1, 4]}, {"actions": [1, 4], "h_out": [1, 4]})
    write_mjlab(tmp_path / "run.onnx", model, observation_names="joint_pos")
    runner = imported(tmp_path)
    assert [step(runner, [1.1, 0, 0, 0]).action[0] for _ in range(2)] == pytest.approx([-1, -2])


def test_mjlab_passive_joints_are_told_by_the_robot(tmp_path):
    metadata = {"joint_names": "hinge,rail", "joint_stiffness": "9", "joint_damping": "1", "default_joint_pos": "0,0"}
    write_mjlab(tmp_path / "run.onnx", linear(np.eye(5, 1)), **metadata)
    with pytest.raises(InputError, match="give --robot"):
        imported(tmp_path, robot=None)
    spec = imported(tmp_path, robot=CART_POLE).spec
    assert (spec.action_joints, list(spec.kp)) == (["rail"], [0, 9])


@pytest.mark.usefixtures("users_package")
def test_a_term_that_the_importer_lacks_comes_from_the_users_package(tmp_path):
    write_mjlab(tmp_path / "run.onnx", linear(np.eye(5, 4)), observation_names="joint_pos,smoothed_range")
    assert "range" in imported(tmp_path).tables.extras


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observation_names": "joint_pos,height_scan"}, "unknown observation term 'height_scan'"),
        ({"joint_stiffness": ""}, "lacks 'joint_stiffness'"),
        ({"action_scale": "big"}, "'action_scale' must hold numbers"),
        ({"command_names": "motion"}, "lacks 'anchor_body_name'"),
        ({"observation_terms_scale": "1.0"}, "1 entries for 2 terms"),
        ({"joint_names": "front_left,front_right,rear_left,tail"}, "no joint tail.*--rename 'tail=rear_right'"),
    ],
)
def test_bad_mjlab_metadata_is_named(tmp_path, changes, message):
    write_mjlab(tmp_path / "run.onnx", **changes)
    with pytest.raises(InputError, match=message):
        imported(tmp_path)


@pytest.mark.parametrize(("kind", "second"), [("position_delta", 1.6), ("position_relative", 2.1), (None, 0.6)])
def test_unitree_bringup_says_what_an_action_is_added_to(tmp_path, kind, second):
    write_mjlab(tmp_path / "run.onnx")
    policy = {"path": "config/go1/run.onnx"} | ({"action_type": kind} if kind else {})
    other = {"policy": {"path": "config/go1/rerun.onnx", "action_type": "position_delta"}}
    sections = {"mine": {"update_rate": 100, "policy": policy}, "other": other}
    write_yaml(tmp_path / "controllers.yaml", {name: {"ros__parameters": part} for name, part in sections.items()})
    runner = imported(tmp_path)
    step(runner, [1.1, 0, 0, 0])
    assert step(runner, [1.1, 0, 0, 0]).position[0] == pytest.approx(second)
    assert runner.spec.control_dt == 0.01


def test_a_phase_of_four_values_is_playgrounds_and_another_needs_its_period(tmp_path):
    write_mjlab(tmp_path / "run.onnx", linear(np.eye(8, 4)), observation_names="phase,joint_pos")
    assert step(imported(tmp_path), [0] * 4).action == pytest.approx([1, -1, 0, 0], abs=1e-6)
    write_mjlab(tmp_path / "run.onnx", linear(np.eye(6, 4)), observation_names="phase,joint_pos")
    with pytest.raises(InputError, match=r"--set observation.0.params.period=SECONDS"):
        imported(tmp_path)
    runner = imported(tmp_path, changes=["observation.0.params.period=0.08"])
    assert [step(runner, [0] * 4).action[0] for _ in range(2)] == pytest.approx([0, 1], abs=1e-6)


def test_a_command_that_is_no_velocity_is_refused_until_it_is_fed(tmp_path):
    write_mjlab(tmp_path / "run.onnx", command_names="lift_height")
    with pytest.raises(InputError, match=r"'lift_height' is no velocity.*--extra command=SIZE"):
        imported(tmp_path)
    runner = imported(tmp_path, extra={"command": 3})
    assert [signal.topic for signal in runner.tables.extras.values()] == ["extra/command"]


def test_a_clip_that_is_set_reaches_the_last_action(tmp_path):
    flags = {"observation_terms_history_length": "2,0", "observation_terms_flatten_history_dim": "1,0"}
    write_mjlab(tmp_path / "run.onnx", linear(np.eye(12, 4)), observation_names="joint_pos,actions", **flags)
    runner = imported(tmp_path, changes=["action.clip=[-1,1]"])
    step(runner, [9, 0, 0, 0])
    step(runner, [9, 0, 0, 0])
    assert runner.frame[4] == 1


def test_a_later_import_takes_the_robots_limits_and_says_what_was_edited(tmp_path):
    write_mjlab(tmp_path / "run.onnx")
    imported(tmp_path, robot=None, changes=["limits.torque=99"])
    runner = imported(tmp_path / "out.onnx", control_dt=0.01)
    assert (runner.spec.limits.torque, runner.assumed.endswith("above: control_dt.")) == ([10] * 4, True)


ENV_YAML = """\
decimation: 2
sim: {mujoco: {timestep: 0.005}}
scene:
  entities:
    robot:
      init_state: {joint_pos: {front_left: 0.1, front_right: 0.2, rear_left: 0.3, .*: 0.4}}
      articulation:
        actuators:
        - {target_names_expr: !!python/tuple [.*], stiffness: 30, damping: 1, effort_limit: 4, armature: 0.01}
observations:
  actor:
    terms:
      joint_pos:
        func: !!python/name:mjlab.envs.mdp.observations.joint_pos_rel ''
        params: {biased: true}
        delay_min_lag: 1
      command: {func: !!python/name:mjlab.envs.mdp.observations.generated_commands '', params: {command_name: twist}}
    history_length: null
actions:
  joint_pos: {entity_name: robot, actuator_names: [.*], scale: 0.5, use_default_offset: true}
commands:
  twist: {ranges: {lin_vel_x: [-1, 1], lin_vel_y: [-1, 1], ang_vel_z: [-0.5, 0.5]}}
"""


@pytest.mark.parametrize("damping", ["1.000", "-0.000"])
def test_the_gains_of_other_motors_than_servos_come_from_the_runs_params(tmp_path, damping):
    write_mjlab(tmp_path / "run.onnx", joint_stiffness=",".join(["1.000"] * 4), joint_damping=",".join([damping] * 4))
    with pytest.raises(InputError, match=r"writes for a PD, ideal or DC motor.*params/"):
        imported(tmp_path)
    write_yaml(tmp_path / "params" / "agent.yaml", {"clip_actions": 3}).with_name("env.yaml").write_text(ENV_YAML)
    runner = imported(tmp_path)
    spec = runner.spec
    assert (list(spec.kp), spec.control_dt, spec.limits.torque, spec.armature) == ([30] * 4, 0.01, [4] * 4, [0.01] * 4)
    assert (spec.action.clip, spec.command_limits[2], spec.observation[0].delay, runner.warnings) == (
        [(-3, 3)],
        (-0.5, 0.5),
        1,
        "",
    )
