"""A stand-in with the shape and the contract of a published humanoid policy, and random weights."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from thrust_rl_ros.inference.reference import write_policy

HIDDEN = (512, 256, 128)
CONTROL_DT = 0.02
_JOINTS = 29
FRAME_SIZE = 9 + 3 * _JOINTS
_SCALES = {
    "angular_velocity": 0.2,
    "projected_gravity": 1.0,
    "command": 1.0,
    "joint_position": 1.0,
    "joint_velocity": 0.05,
    "last_action": 1.0,
}


def random_mlp(widths: Sequence[int], seed: int) -> onnx.ModelProto:
    """Return an ELU network from `obs` to `actions`, built as rsl_rl exports them."""
    generator = np.random.default_rng(seed)
    nodes, weights, value = [], [], "obs"
    for layer, (inputs, outputs) in enumerate(pairwise(widths)):
        if layer:
            nodes.append(helper.make_node("Elu", [value], [value := f"hidden{layer}"]))
        for name, shape in ((f"weight{layer}", (outputs, inputs)), (f"bias{layer}", (outputs,))):
            weights.append(numpy_helper.from_array(generator.normal(0, inputs**-0.5, shape).astype(np.float32), name))
        result = "actions" if layer == len(widths) - 2 else f"linear{layer}"
        nodes.append(helper.make_node("Gemm", [value, f"weight{layer}", f"bias{layer}"], [value := result], transB=1))
    graph = helper.make_graph(
        nodes,
        "mlp",
        [helper.make_tensor_value_info("obs", TensorProto.FLOAT, [1, widths[0]])],
        [helper.make_tensor_value_info("actions", TensorProto.FLOAT, [1, widths[-1]])],
        weights,
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def write_humanoid(
    path: Path,
    seed: int,
    hidden: Sequence[int] = HIDDEN,
    frames: int = 5,
    control_dt: float = CONTROL_DT,
    **changes: object,
) -> None:
    """Write a policy of 29 joints. It has every limit and statistics, so that a supervisor has all its work."""
    zeros, ones = np.zeros(FRAME_SIZE), np.ones(FRAME_SIZE)
    contract = {
        "name": "a humanoid with random weights",
        "control_dt": control_dt,
        "joint_names": [f"joint_{index}" for index in range(_JOINTS)],
        "default_position": np.linspace(-0.3, 0.3, _JOINTS),
        "kp": 100.0,
        "kd": 2.0,
        "observation": [{"term": term, "scale": scale, "history_length": frames} for term, scale in _SCALES.items()],
        "command_limits": [[-0.5, 1.0], [-0.3, 0.3], [-0.2, 0.2]],
        "action": {"scale": 0.25},
        "limits": {"position": [-2, 2], "velocity": 30, "torque": 80, "target_rate": 50, "action": 20, "tilt": 1},
        "statistics": {"samples": 1, "mean": zeros, "std": ones, "low": -5 * ones, "high": 5 * ones},
    }
    write_policy(random_mlp((frames * FRAME_SIZE, *hidden, _JOINTS), seed), contract | changes, path)
