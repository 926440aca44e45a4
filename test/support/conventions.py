"""Contracts for the published policies of frameworks that have no importer."""

import warnings

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

from support.policies import network
from thrust_rl_ros import write_policy


def write(case, model, path, terms, action, **changes):
    """`terms` and `action` follow the network's joint order; the contract's joints keep the robot's."""
    facts, order = case.facts, case.facts["policy_joint_names"]
    for term in terms:
        if term["term"] in ("joint_position", "joint_velocity"):
            term["params"] = {"joints": order}
    scale = [facts["action"]["scale"][facts["joint_names"].index(name)] for name in order]
    contract = {key: facts[key] for key in ("control_dt", "joint_names", "kp", "kd")} | changes
    contract |= {"default_position": facts["default_pose"], "observation": terms}
    write_policy(model, contract | {"action": {"joints": order, "scale": scale, **action}}, path)


def torchscript_weights(case):
    torch = pytest.importorskip("torch")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`torch.jit.load` is deprecated")
        return {name: value.numpy() for name, value in torch.jit.load(case.network).state_dict().items()}


def actor_nodes(weights, value):
    """An ELU network in float64, for which ONNX Runtime has no Elu.

    A replay feeds the last action back while the sensors stay as recorded. For the wheeled policy that loop
    magnifies rounding sixtyfold: float32 in ONNX Runtime is off from torch by 4e-6 a step, and 2e-4 in the end.
    """
    layers = [name.removesuffix("weight") for name in weights if name.startswith("actor.") and name.endswith("weight")]
    nodes = []

    def add(operator, *inputs, **attributes):
        nodes.append(helper.make_node(operator, inputs, [f"value{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    value = add("Cast", value, to=TensorProto.DOUBLE)
    for layer in layers:
        if layer != layers[0]:
            value = add("Max", value, add("Sub", add("Exp", add("Min", value, "zero")), "one"))
        value = add("Gemm", value, layer + "weight", layer + "bias", transB=1)
    nodes.append(helper.make_node("Cast", [value], ["actions"], to=TensorProto.FLOAT))
    used = {name: value.astype(np.float64) for name, value in weights.items() if name.startswith("actor.")}
    return nodes, used | {"zero": np.array(0.0), "one": np.array(1.0)}


def playground_with_a_two_leg_clock(case, path, **changes):
    names = ["linear_velocity", "angular_velocity", "projected_gravity", "command", "joint_position", "joint_velocity"]
    clock = {"term": "gait_phase", "params": {"period": 1 / 1.5, "offsets": [0, 0.5], "layout": "cos_sin"}}
    write(case, case.network, path, [*({"term": n} for n in [*names, "last_action"]), clock], {}, **changes)


def rl_sar_with_wheels(case, path, **changes):
    nodes, weights = actor_nodes(torchscript_weights(case), "obs")
    terms = [
        {"term": "angular_velocity", "scale": 0.25},
        {"term": "projected_gravity"},
        {"term": "command"},
        {"term": "joint_position", "scale": [1] * 12 + [0] * 4},
        {"term": "joint_velocity", "scale": 0.05},
        {"term": "last_action", "params": {"clipped": True}},
    ]
    terms = [term | {"clip": [-100, 100], "order": "scale_then_clip"} for term in terms]
    action = {"mode": ["position"] * 12 + ["velocity"] * 4, "clip": [-100, 100]}
    write(case, network(nodes, {"obs": [1, 57]}, {"actions": [1, 16]}, weights), path, terms, action, **changes)


def unitree_rl_gym_with_an_lstm(case, path, **changes):
    source = torchscript_weights(case)

    def gates(name):  # torch orders them i, f, g, o and ONNX i, o, f, g.
        return np.concatenate([np.split(source[f"memory.{name}_l0"], 4)[gate] for gate in (0, 3, 1, 2)])[None]

    nodes, weights = actor_nodes(source, "features")
    weights |= {"W": gates("weight_ih"), "R": gates("weight_hh"), "B": np.hstack([gates("bias_ih"), gates("bias_hh")])}
    nodes[:0] = [
        helper.make_node("LSTM", ["obs", "W", "R", "B", "", "h_in", "c_in"], ["y", "h_out", "c_out"], hidden_size=64),
        helper.make_node("Flatten", ["y"], ["features"]),
    ]
    memory = [1, 1, 64]
    model = network(
        nodes,
        {"obs": [1, 1, 47], "h_in": memory, "c_in": memory},
        {"actions": [1, 12], "h_out": memory, "c_out": memory},
        weights,
    )
    terms = [
        {"term": "angular_velocity", "scale": 0.25},
        {"term": "projected_gravity"},
        {"term": "command", "scale": [2, 2, 0.25]},
        {"term": "joint_position"},
        {"term": "joint_velocity", "scale": 0.05},
        {"term": "last_action"},
        {"term": "gait_phase", "params": {"period": 0.8, "first_step": 1}},
    ]
    recurrent = [{"input": f"{name}_in", "output": f"{name}_out"} for name in "hc"]
    write(case, model, path, terms, {}, network={"recurrent": recurrent}, **changes)


def beyondmimic_with_a_time_input_and_terms_of_another_package(case, path, **changes):
    session = onnxruntime.InferenceSession(case.network, providers=["CPUExecutionProvider"])
    anchor = session.get_modelmeta().custom_metadata_map["body_names"].split(",").index("torso_link")
    joints, orientations = [], []
    for step in range(200):
        feed = {"obs": np.zeros((1, 154), np.float32), "time_step": np.full((1, 1), step, np.float32)}
        position, velocity, bodies = session.run(["joint_pos", "joint_vel", "body_quat_w"], feed)
        joints.append([*position[0].tolist(), *velocity[0].tolist()])
        orientations.append(np.roll(bodies[0, anchor], -1).tolist())
    terms = [
        {"term": "clip_reference", "params": {"frames": joints}},
        {
            "term": "anchor_orientation",
            "params": {"frames": orientations, "chain": case.facts["motion"]["anchor_chain"]},
        },
        *({"term": name} for name in ("angular_velocity", "joint_position", "joint_velocity", "last_action")),
        {"term": "step_count", "params": {"first_step": 1}, "input": "time_step"},
    ]
    write(case, case.network, path, terms, {}, network={"action_output": "actions"}, **changes)


WRITERS = {
    "playground_g1_phase": playground_with_a_two_leg_clock,
    "rl_sar_go2w_wheeled": rl_sar_with_wheels,
    "unitree_rl_gym_g1_lstm": unitree_rl_gym_with_an_lstm,
    "beyondmimic_g1_spinkick": beyondmimic_with_a_time_input_and_terms_of_another_package,
}
