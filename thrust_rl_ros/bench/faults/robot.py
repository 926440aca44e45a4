"""A policy with every kind of joint and finite limits, whose network can be made to fail through its odometry."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from thrust_rl_ros.bench.faults import judge
from thrust_rl_ros.bench.faults.switch_judge import CLIP, CLIP_FRAMES, FAST, FIRST, GET_UP, UNPROVEN
from thrust_rl_ros.contract.evidence import Evidence, RobotFacts, SimulationRecord
from thrust_rl_ros.contract.kinematics import Body, Hinge
from thrust_rl_ros.contract.policy_file import with_evidence
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.inference.reference import policy_bytes
from thrust_rl_ros.utils.files import write_atomically
from thrust_rl_ros.utils.validation import validate
from thrust_rl_ros.utils.yaml_io import format_yaml

_TERMS = ("linear_velocity", "command", "angular_velocity", "projected_gravity", "joint_position", "joint_velocity")
_INPUTS, _ACTIONS = 22, 4
_WITHOUT_COMMAND = [{"term": term.replace("command", "linear_acceleration")} for term in _TERMS]


def write_fault_policies(folder: Path) -> None:
    """Write NAME.onnx for the usual policy, for two that must not start, for two to swap to, and for set.yaml."""
    leg = Body(chain=[Hinge(joint="tail", axis=(0, 1, 0))], position=(0, 0, -1))
    robot = RobotFacts(position=[(-limit, limit) for limit in judge.POSITION_LIMIT], feet=[leg])
    passed = SimulationRecord(model="made up", model_digest="", robot=robot, outcome="passed")
    wider = {"position": (None, None), "velocity": 1e3, "torque": 1e3, "action": judge.ACTION_LIMIT, "tilt": 3.0}
    variants: dict[str, tuple[float, dict[str, Any], SimulationRecord | None]] = {
        FIRST: (1.0, {}, passed),
        "unlimited": (1.0, {"limits": {"action": judge.ACTION_LIMIT}}, None),
        "fallen": (1.0, {}, passed.model_copy(update={"outcome": "fell"})),
        "wider": (1.0, {"limits": wider}, passed),
        UNPROVEN: (-1.0, {}, None),
        FAST: (
            1.0,
            _fast_without_a_neck(),
            passed.model_copy(update={"robot": RobotFacts(position=[(None, None)], feet=[leg])}),
        ),
        CLIP: (1.0, {"observation": _WITHOUT_COMMAND, "motion": _still_clip()}, passed),
        GET_UP: (1.0, {"observation": _WITHOUT_COMMAND}, None),
    }
    rules = {FIRST: {}, FAST: {}, UNPROVEN: {}, CLIP: {"then": FIRST}, GET_UP: {"when": "fallen", "then": FIRST}}
    document = {name: {"file": f"{name}.onnx"} | keys for name, keys in rules.items()}
    write_atomically(folder / "set.yaml", format_yaml(document).encode())
    for name, (wheel_sign, changes, record) in variants.items():
        data = policy_bytes(_network(wheel_sign), validate(PolicySpec, _contract() | changes))
        write_atomically(folder / f"{name}.onnx", with_evidence(data, Evidence(simulation=record)))


def _network(wheel_sign: float) -> onnx.ModelProto:
    """The wheel follows vx alone, and the odometry's z is added to every other action."""
    weights = np.random.default_rng(0).normal(0, 0.1, (_INPUTS, _ACTIONS))
    weights[:2], weights[2], weights[:, judge.WHEEL] = 0.0, 1.0, 0.0
    weights[3, judge.WHEEL] = wheel_sign
    constants = {"weights": weights, "threshold": np.array(judge.BREAKS_NETWORK / 2), "table": np.zeros(1)}
    tensors = [numpy_helper.from_array(value.astype(np.float32), name) for name, value in constants.items()]
    tensors += [numpy_helper.from_array(np.array([axis], dtype=np.int64), name) for axis, name in enumerate("xy")]
    nodes = [
        helper.make_node("MatMul", ["obs", "weights"], ["linear"]),
        # A large x looks past the end of a table, for which ONNX Runtime raises.
        helper.make_node("Gather", ["obs", "x"], ["vx"], axis=1),
        helper.make_node("Div", ["vx", "threshold"], ["place"]),
        helper.make_node("Cast", ["place"], ["row"], to=TensorProto.INT64),
        helper.make_node("Gather", ["table", "row"], ["zero"]),
        # A large y overflows, and infinity times zero is NaN.
        helper.make_node("Gather", ["obs", "y"], ["vy"], axis=1),
        helper.make_node("Exp", ["vy"], ["growth"]),
        helper.make_node("Mul", ["growth", "zero"], ["nothing"]),
        helper.make_node("Add", ["linear", "nothing"], ["actions"]),
    ]
    inputs, outputs = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, size])]
        for name, size in (("obs", _INPUTS), ("actions", _ACTIONS))
    ]
    graph = helper.make_graph(nodes, "faults", inputs, outputs, tensors)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def _still_clip() -> dict[str, Any]:
    rows = {"joint_position": [0.0] * len(judge.JOINTS), "joint_velocity": [0.0] * len(judge.JOINTS)}
    rows |= {"anchor_position": [0.0, 0.0, 1.0], "anchor_orientation": [0.0, 0.0, 0.0, 1.0]}
    return {name: [row] * CLIP_FRAMES for name, row in rows.items()}


def _fast_without_a_neck() -> dict[str, Any]:
    def shortened(part: dict[str, Any]) -> dict[str, Any]:
        is_per_joint = {key: isinstance(it, (list, tuple)) and len(it) == len(judge.JOINTS) for key, it in part.items()}
        return {key: value[:-1] if is_per_joint[key] else value for key, value in part.items()}

    contract = shortened(_contract()) | {key: shortened(_contract()[key]) for key in ("limits", "stand", "lie")}
    # Two joints are read twice, so that the same network fits.
    again = {"term": "joint_position", "name": "again", "params": {"joints": judge.JOINTS[:2]}}
    return contract | {"control_dt": judge.PERIOD / 2, "observation": [*contract["observation"], again]}


def _contract() -> dict[str, Any]:
    pose_gains = {"kp": judge.POSE_KP, "kd": judge.POSE_KD}
    return {
        "control_dt": judge.PERIOD,
        "joint_names": judge.JOINTS,
        "default_position": 0.0,
        "kp": judge.KP,
        "kd": judge.KD,
        "damping_kd": judge.DAMPING,
        "observation": [{"term": term} for term in _TERMS],
        "command_limits": (-2, 2),
        "action": {
            "joints": judge.JOINTS[:_ACTIONS],
            "mode": ["position", "position", "velocity", "effort"],
            "scale": [0.25, 0.25, 10.0, 1.0],
        },
        "limits": {
            "position": [(-limit, limit) for limit in judge.POSITION_LIMIT],
            "velocity": judge.SPEED_LIMIT,
            "torque": judge.TORQUE_LIMIT,
            "target_rate": judge.TARGET_RATE,
            "action": judge.ACTION_LIMIT,
            "tilt": judge.TILT_LIMIT,
        },
        "stand": {"position": [0.1, 0.3, 0, 0, 0.1], **pose_gains},
        "lie": {"position": [-0.4, -0.9, 0, 0, -0.2], **pose_gains},
    }
