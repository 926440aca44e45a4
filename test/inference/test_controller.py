import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from onnx import TensorProto, helper

from support.policies import ACCUMULATOR_PORTS, accumulator, controller, echo, linear, network, state
from thrust_rl_ros import Controller, RobotState
from thrust_rl_ros.bench.humanoid import random_mlp

EVERY_SENSOR = [
    {"term": name, "history_length": 3}
    for name in ("joint_position", "joint_velocity", "projected_gravity", "angular_velocity", "command", "last_action")
] + [{"term": "gait_phase", "params": {"period": 0.5}}]


def test_any_number_of_recurrent_states_is_carried_and_reset(tmp_path, device):
    policy = controller(
        tmp_path, accumulator(), device, observation=[{"term": "joint_velocity"}], network=ACCUMULATOR_PORTS
    )
    assert policy.device == device
    for _ in range(2):
        assert [policy.step(state(joint_velocity=[x, 0, 0])).action[0] for x in (1, 10, 100)] == [1, 12, 121]
        policy.reset()


def test_terms_feed_several_inputs_of_any_shape_and_type(tmp_path, device):
    nodes = [
        helper.make_node("ReduceMean", ["frames"], ["mean"], axes=[1], keepdims=0),
        helper.make_node("Cast", ["time"], ["seconds"], to=TensorProto.FLOAT),
        helper.make_node("Add", ["mean", "seconds"], ["actions"]),
    ]
    model = network(nodes, {"frames": [1, 2, 3], "time": ([1], TensorProto.INT64)}, {"actions": [1, 3]})
    terms = [{"term": "joint_velocity", "history_length": 2}, {"term": "step_count", "input": "time", "scale": 100}]
    policy = controller(tmp_path, model, device, observation=terms)
    assert [policy.step(state(joint_velocity=[x, 0, 0])).action[0] for x in (2, 4, 8)] == [2, 103, 206]


def test_a_network_of_an_old_opset_gets_a_history_too(tmp_path):
    terms = [{"term": "joint_velocity", "ages": [1]}]
    policy = controller(tmp_path, linear(np.eye(3), opset=9), observation=terms, history={"fill": "zeros"})
    assert [policy.step(state(joint_velocity=[x, 0, 0])).action[0] for x in (2, 4)] == [0, 2]


@pytest.mark.parametrize(
    ("fields", "command", "message"),
    [
        ({"joint_position": [0, np.nan, 0]}, (0, 0, 0), r"joint_position\[knee\] is nan"),
        ({"joint_velocity": [0, 0, -np.inf]}, (0, 0, 0), r"joint_velocity\[ankle\] is -inf"),
        ({"angular_velocity": [1e40, 0, 0]}, (0, 0, 0), r"angular_velocity\[0\] is 1e\+40"),
        ({"orientation": [0, 0, np.nan, 1]}, (0, 0, 0), r"orientation\[2\] is nan"),
        ({"orientation": [0, 0, 0, 0]}, (0, 0, 0), "orientation is all zeros"),
        ({}, (np.inf, 0, 0), r"command\[0\] is inf"),
        ({}, (0, 0), r"command must be numbers of shape \(3,\)"),
        ({"joint_position": [0.5]}, (0, 0, 0), r"joint_position must be numbers of shape \(3,\)"),
        ({"joint_position": 0.5}, (0, 0, 0), "joint_position must be numbers"),
        ({"angular_velocity": None}, (0, 0, 0), "term 'angular_velocity' has no source"),
    ],
)
def test_bad_input_raises_and_leaves_the_state_untouched(tmp_path, fields, command, message):
    disturbed = controller(tmp_path, random_mlp((56, 8, 3), 0), observation=EVERY_SENSOR, command_limits=[-1, 1])
    calm = Controller.load(tmp_path / "policy.onnx", "cpu")
    for step in range(4):
        with pytest.raises(ValueError, match=message):
            disturbed.step(state(**fields), command)
        sample = state(joint_velocity=[step, 1, 2])
        assert list(disturbed.step(sample).action) == list(calm.step(sample).action)


def test_an_output_that_is_not_finite_raises_and_is_not_remembered(tmp_path, device):
    model = accumulator()
    model.graph.node[2].output[0] = "total"
    model.graph.node.extend([helper.make_node("Exp", ["total"], ["actions"])])
    policy = controller(tmp_path, model, device, observation=[{"term": "joint_velocity"}], network=ACCUMULATOR_PORTS)
    with pytest.raises(ValueError, match="output is not finite"):
        policy.step(state(joint_velocity=[1000, 0, 0]))
    assert list(policy.step(state()).action) == [1, 1, 1]


def test_only_what_the_policy_reads_is_needed(tmp_path):
    assert controller(tmp_path, echo(3)).step(RobotState([1.1, 0.2, -0.3])).action == pytest.approx([1, 0, 0])


def test_targets_outlive_the_next_step_and_cannot_change_the_policy(tmp_path):
    policy = controller(tmp_path, echo(3))
    first = policy.step(state(joint_position=[1.1, 0.2, -0.3]))
    policy.step(state(joint_position=[5, 5, 5]))
    assert (first.position[0], first.action[0]) == pytest.approx((1.1, 1))
    with pytest.raises(ValueError, match="read-only"):
        first.kp[0] = 0


def test_stepping_holds_on_to_no_memory(tmp_path):
    policy, sample = controller(tmp_path, random_mlp((56, 8, 3), 0), observation=EVERY_SENSOR), state()
    tracemalloc.start()
    sizes = []
    for _ in range(2):
        for _ in range(2000):
            policy.step(sample)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 2000


def test_the_controller_imports_no_torch_mujoco_or_ros_and_starts_no_thread_pool(tmp_path):
    controller(tmp_path, echo(3))
    script = f"""
import os, sys
from thrust_rl_ros import Controller, RobotState
Controller.load({str(tmp_path / "policy.onnx")!r}, "cpu")
threads = len(os.listdir("/proc/self/task"))
second = Controller.load({str(tmp_path / "policy.onnx")!r}, "cpu")
second.step(RobotState([0, 0, 0]))
print(sorted({{"torch", "mujoco", "rclpy"}} & set(sys.modules)), len(os.listdir("/proc/self/task")) - threads)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60) == "[] 0\n"


@pytest.mark.parametrize("names", [np.array(["hip", "knee", "ankle"]), dict.fromkeys(["hip", "knee", "ankle"]).keys()])
def test_joint_names_may_be_any_ordered_collection(tmp_path, names):
    assert list(controller(tmp_path, echo(3), joint_names=names).step(state()).kp) == [20] * 3
    with pytest.raises(ValueError, match="joint_names must be a list"):
        controller(tmp_path, echo(3), joint_names=set(names))


def test_the_width_of_an_output_that_only_has_a_name_is_worked_out(tmp_path):
    model = network([helper.make_node("Neg", ["obs"], ["actions"])], {"obs": ["b", 3]}, {"actions": ["b", "n"]})
    assert controller(tmp_path, model, default_position=0).step(state(joint_position=[1, 2, 3])).action.tolist() == [
        -1,
        -2,
        -3,
    ]
