"""Small networks and contracts whose results can be worked out by hand."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from thrust_rl_ros import Controller, RobotState, write_policy
from thrust_rl_ros.contract.evidence import Evidence
from thrust_rl_ros.contract.policy_file import METADATA_KEY, metadata_of, read_policy, with_evidence

JOINTS = ["hip", "knee", "ankle"]
DEFAULT = [0.1, 0.2, -0.3]
ARM_JOINTS = ["pan", "shoulder", "elbow"]
WHEELS = ["front_left", "front_right", "rear_left", "rear_right"]


def network(nodes, inputs, outputs, weights=(), opset=17):
    def declare(tensors):
        typed = {name: value if isinstance(value, tuple) else (value, TensorProto.FLOAT) for name, value in tensors}
        return [helper.make_tensor_value_info(name, kind, shape) for name, (shape, kind) in typed.items()]

    initializers = [numpy_helper.from_array(value, name) for name, value in dict(weights).items()]
    graph = helper.make_graph(nodes, "test", declare(inputs.items()), declare(outputs.items()), initializers)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", opset)])


def linear(weights, opset=17):
    weights = np.array(weights, dtype=np.float32)
    nodes = [helper.make_node("MatMul", ["obs", "w"], ["actions"])]
    return network(nodes, {"obs": [1, len(weights)]}, {"actions": [1, weights.shape[1]]}, {"w": weights}, opset)


def echo(size):
    """Its action is its input, which shows the tests what a network is given."""
    return linear(np.eye(size))


def accumulator():
    """Three inputs and two recurrent states. The action is the sum of all inputs so far, plus the previous one."""
    nodes = [
        helper.make_node("Add", ["obs", "sum_in"], ["sum_out"]),
        helper.make_node("Identity", ["obs"], ["last_out"]),
        helper.make_node("Add", ["sum_out", "last_in"], ["actions"]),
    ]
    shapes = {name: ["batch", 3] for name in ("obs", "sum_in", "last_in")}
    return network(nodes, shapes, {name: ["batch", 3] for name in ("sum_out", "actions", "last_out")})


ACCUMULATOR_PORTS = {
    "recurrent": [{"input": "sum_in", "output": "sum_out"}, {"input": "last_in", "output": "last_out"}]
}


def contract(**changes):
    base = {"control_dt": 0.02, "joint_names": JOINTS, "default_position": DEFAULT, "kp": 20, "kd": 0.5}
    return base | {"observation": [{"term": "joint_position"}]} | changes


def limited(**changes):
    """A contract that may move a robot. Its own limits are too wide to matter."""
    limits = {"position": [None, None], "torque": 5e4} | changes.get("limits", {})
    return contract(**{"command_limits": [-9, 9]} | changes | {"limits": limits})


def remembering():
    """Returns a network and a contract with every kind of state: history, recurrence, action, a term's, targets."""
    weights = {"w": np.random.default_rng(0).normal(0, 0.2, (17, 3)).astype(np.float32)}
    nodes = [
        helper.make_node("MatMul", ["obs", "w"], ["mixed"]),
        helper.make_node("Add", ["mixed", "h_in"], ["sum"]),
        helper.make_node("Tanh", ["sum"], ["h_out"]),
        helper.make_node("Add", ["h_out", "mixed"], ["actions"]),
    ]
    model = network(nodes, {"obs": [1, 17], "h_in": [1, 3]}, {"actions": [1, 3], "h_out": [1, 3]}, weights)
    terms = [
        {"term": "joint_position", "history_length": 3},
        {"term": "last_action", "params": {"clipped": True}, "ages": [0, 1], "delay": 1},
        {"term": "gait_phase", "params": {"period": 0.7}},
    ]
    action = {"mode": ["position", "incremental_position", "position"], "scale": 0.01, "clip": [-0.5, 0.5]}
    action["low_pass"] = [0.02, 0, 0]
    recurrent = {"recurrent": [{"input": "h_in", "output": "h_out"}]}
    return model, limited(observation=terms, action=action, network=recurrent)


def controller(folder, model, device="cpu", **changes):
    write_policy(model, contract(**changes), folder / "policy.onnx")
    return Controller.load(folder / "policy.onnx", device)


def state(**changes):
    fields = {
        "joint_position": DEFAULT,
        "joint_velocity": [0, 0, 0],
        "orientation": [0, 0, 0, 1],
        "angular_velocity": [0, 0, 0],
    }
    return RobotState(**fields | changes)


def edit_contract(path, change):
    model = onnx.load(path)
    stored = json.loads(metadata_of(model)[METADATA_KEY])
    change(stored)
    helper.set_model_props(model, {METADATA_KEY: json.dumps(stored)})
    onnx.save(model, path)


def write_rover_policy(path, **changes):
    """Turns the wheels of test/data/rover.xml at the commanded speed. It reads every sensor, with weight zero."""
    weights = np.zeros((16, 4))
    weights[0] = 1 / 0.1
    terms = ("command", "projected_gravity", "angular_velocity", "linear_velocity", "joint_velocity")
    rover = {"joint_names": WHEELS[::-1], "default_position": 0, "kp": 0, "kd": 2, "action": {"mode": "velocity"}}
    write_policy(linear(weights), limited(**rover | {"observation": [{"term": t} for t in terms]} | changes), path)
    return path


def with_record(path, robot, **found):
    """Gives a policy file what `import --robot` does and, in `found`, what a check would."""
    from thrust_rl_ros.sim.model import load_robot
    from thrust_rl_ros.sim.robot_facts import untried_record

    record = untried_record(load_robot(robot), read_policy(path).spec).model_copy(update=found)
    path.write_bytes(with_evidence(path.read_bytes(), Evidence(simulation=record)))
    return path


def write_arm_policy(path, **changes):
    """Swings the shoulder and the elbow of test/data/arm.xml by 0.4 rad, once in 3 s."""
    arm = {"joint_names": ARM_JOINTS, "default_position": [0, -0.3, 0.5], "kp": 800, "kd": 40}
    arm |= {"observation": [{"term": "gait_phase", "params": {"period": 3}}], "action": {"scale": 0.4}}
    arm["limits"] = {"position": [-3.1, 3.1], "torque": [330, 330, 150]}
    write_policy(linear([[0, 1, -1], [0, 0, 0]]), contract(**arm | changes), path)
    return path
