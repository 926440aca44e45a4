import numpy as np
import pytest
from onnx import TensorProto, helper

from support.policies import DEFAULT, contract, controller, echo, linear, network, state
from thrust_rl_ros import Controller, RobotState, write_policy
from thrust_rl_ros.contract.actions import ActionMap
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.validation import validate


def mapping(size=3, robots=None, kp=20, **action):
    return ActionMap(validate(PolicySpec, contract(action=action, kp=kp)), size, robots)


def apply(actions, output, position=DEFAULT):
    output = np.array(output, dtype=float)
    return actions.targets(output, actions.choose(output)[1], position)


def test_positions_are_offset_from_the_default_pose():
    targets = apply(mapping(scale=0.5), [1, 2, -1])
    assert targets.position == pytest.approx([0.6, 1.2, -0.8])
    assert list(targets.velocity) == list(targets.effort) == [0, 0, 0]
    assert (list(targets.kp), list(targets.kd)) == ([20] * 3, [0.5] * 3)


def test_an_offset_of_zero_makes_positions_absolute():
    assert apply(mapping(offset=0), [1, 2, 3]).position == pytest.approx([1, 2, 3])


def test_the_action_is_clipped_before_the_scale_and_the_target_after_the_offset():
    targets = apply(mapping(clip=[-2, 2], scale=0.5, target_clip=[[-9, 9], [-9, 0.5], [-9, 9]]), [10, 1, -10])
    assert targets.position == pytest.approx([1.1, 0.5, -1.3])
    assert list(targets.action) == [10, 1, -10]


def test_each_joint_has_its_own_mode_and_place_in_the_output():
    mixed = mapping(joints=["ankle", "hip", "knee"], mode=["effort", "velocity", "position"], scale=2, kp=[0, 20, 0])
    targets = apply(mixed, [1, 2, 3])
    assert targets.position == pytest.approx([0.1, 6.2, -0.3])
    assert list(targets.velocity) == [4, 0, 0]
    assert list(targets.effort) == [0, 0, 2]


def test_joints_that_the_network_does_not_drive_are_held():
    assert apply(mapping(1, joints=["knee"], target_clip=[1, 2]), [1]).position == pytest.approx([0.1, 1.2, -0.3])


def test_relative_targets_follow_the_measurement_and_incremental_ones_the_last_target():
    actions = mapping(mode=["relative_position", "incremental_position", "position"], target_clip=[-9, 3.5])
    assert apply(actions, [1, 1, 1], position=[2, 2, 2]).position == pytest.approx([3, 3, 0.7])
    assert apply(actions, [1, 1, 1], position=[0, 0, 0]).position == pytest.approx([1, 3.5, 0.7])
    assert apply(actions, [1, -1, 1], position=[0, 0, 0]).position == pytest.approx([1, 2.5, 0.7])
    actions.reset()
    assert apply(actions, [1, 1, 1], position=[0, 0, 0]).position == pytest.approx([1, 1, 0.7])


def test_a_relative_action_needs_the_joint_position_even_if_no_term_does(tmp_path):
    policy = controller(tmp_path, echo(3), observation=[{"term": "command"}], action={"mode": "relative_position"})
    assert policy.step(RobotState([1, 2, 3]), (1, 0, 0)).position == pytest.approx([2, 2, 3])
    with pytest.raises(ValueError, match=r"joint_position\[knee\] is nan"):
        policy.step(RobotState([1, np.nan, 3]))


def test_many_robots_get_the_targets_that_each_would_get_alone():
    settings = {"mode": ["incremental_position", "relative_position", "velocity"], "kp": [9, 9, 0], "clip": [-1, 1]}
    outputs, positions = np.random.default_rng(0).normal(size=(2, 5, 3))
    together = apply(mapping(robots=5, **settings), outputs, positions)
    for row in range(5):
        alone = apply(mapping(**settings), outputs[row], positions[row])
        assert together.position[row] == pytest.approx(alone.position)
        assert together.velocity[row] == pytest.approx(alone.velocity)


def test_the_largest_q_value_picks_a_row_of_the_table_which_is_the_last_action(tmp_path):
    policy = controller(
        tmp_path,
        linear(np.vstack([np.eye(3), [[0, 0, 1]]])),
        kp=[0, 20, 20],
        observation=[{"term": "joint_velocity"}, {"term": "last_action"}],
        action={"joints": ["hip"], "mode": "effort", "scale": 10, "table": [[-1], [2], [0]]},
    )
    first = policy.step(state(joint_velocity=[0, 1, 0]))
    assert (list(first.effort), list(first.action)) == ([20, 0, 0], [0, 1, 0])
    assert list(policy.step(state(joint_velocity=[0, 1, 0])).action) == [0, 1, 2]


def greedy():
    nodes = [helper.make_node("ArgMax", ["obs"], ["action"], axis=1, keepdims=0)]
    return network(nodes, {"obs": ["n", 3]}, {"action": (["n"], TensorProto.INT64)})


def test_a_network_may_give_the_rows_index(tmp_path):
    policy = controller(tmp_path, greedy(), action={"offset": 0, "table": [[1, 1, 1], [2, 2, 2], [3, 3, 3]]})
    assert list(policy.step(state(joint_position=[0, 5, 0])).position) == [2, 2, 2]


def test_a_gymnasium_policy_has_no_joints(tmp_path):
    observation = [{"term": "extra", "params": {"key": "obs", "size": 3}}]
    write_policy(greedy(), {"control_dt": 0.02, "observation": observation}, tmp_path / "gym.onnx")
    targets = Controller.load(tmp_path / "gym.onnx", "cpu").step(RobotState(extra={"obs": [0, 0, 1]}))
    assert (list(targets.action), list(targets.position)) == ([2], [])


@pytest.mark.parametrize(
    ("size", "action", "message"),
    [
        (4, {}, "the network gives 4 values for 3 driven joints"),
        (3, {"mode": "velocity"}, "joint 'hip' takes velocity targets, so its kp must be 0"),
        (3, {"mode": "torque"}, "action.mode.0"),
        (3, {"scale": [1, 2]}, "action.scale has 2 values"),
        (1, {"joints": ["toe"]}, "joint 'toe' is not in joint_names"),
        (2, {"joints": ["hip", "hip"]}, "'hip' occurs twice"),
        (2, {"table": [[1, 2, 3], [1, 2]]}, "differ in length"),
        (3, {"table": [[1, 2, 3], [1, 2, 3]]}, "gives 3 values, but action.table has 2 rows"),
    ],
)
def test_a_bad_mapping_is_named(size, action, message):
    with pytest.raises(InputError, match=message):
        mapping(size, **action)


def test_an_index_outside_the_table_is_refused():
    with pytest.raises(InputError, match="chose row -1 of 2"):
        apply(mapping(1, table=[[1, 2, 3], [4, 5, 6]]), [-1])


def test_the_filter_starts_from_the_measured_position_and_from_rest():
    filtered = mapping(mode=["position", "position", "velocity"], offset=0, low_pass=[0.02, 0, 0.06], kp=[20, 20, 0])
    for _ in range(2):
        first, second = (apply(filtered, [1, 1, 8], np.array([3.0, 3, 3])) for _ in range(2))
        assert [*first.position[:2], first.velocity[2]] == pytest.approx([2, 1, 2])
        assert [*second.position[:2], second.velocity[2]] == pytest.approx([1.5, 1, 3.5])
        filtered.reset()


def test_the_actions_behind_filtered_targets_are_found_again():
    modes, random = ["incremental_position", "relative_position", "effort"], np.random.default_rng(0)
    filtered = mapping(mode=modes, scale=0.5, low_pass=0.03, kp=[20, 20, 0])
    actions, measured = random.normal(size=(2, 6, 3))
    sent = np.array([filtered.values(action, position) for action, position in zip(actions, measured, strict=True)])
    assert filtered.invert(sent, measured, np.arange(6) == 0) == pytest.approx(actions)
