"""Imports a policy, and holds it to a plain rewriting of its framework's deployment loop."""

import warnings
from types import SimpleNamespace

import numpy as np
import onnx
import yaml
from scipy.spatial.transform import Rotation

from support import ROVER, TEST_FOLDER
from support.policies import linear
from thrust_rl_ros import RobotState
from thrust_rl_ros.importers.convert import import_policy
from thrust_rl_ros.inference.loading import load_policy

BIPED = TEST_FOLDER / "data" / "biped.xml"
LEGS = ["left_hip", "left_knee", "right_hip", "right_knee"]
WAIST = ["waist_yaw_joint", "waist_roll_joint", "waist_pitch_joint"]


def imported(source, robot=ROVER, **options):
    """Returns the policy's runner, with the `warnings` and the `assumed` of its import as text."""
    output = (source if source.is_dir() else source.parent) / "out.onnx"
    result = import_policy(source, output, robot, **options)
    runner = load_policy(output, "cpu").runner
    runner.warnings, runner.assumed = " ".join(result.warnings), " ".join(runner.spec.origin.assumptions)
    return runner


def step(runner, position, command=(0, 0, 0), **fields):
    state = RobotState(position, **fields)
    return runner.apply(runner.infer(state, command), state)


def write_yaml(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.dump(document, sort_keys=False))
    return path


def write_network(path, inputs, outputs, output_name="actions"):
    """Writes a random linear network, as ONNX or TorchScript, and returns its weights."""
    weights = np.random.default_rng(0).normal(0, 0.5 / np.sqrt(inputs), (inputs, outputs)).astype(np.float32)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".onnx":
        model = linear(weights)
        model.graph.node[0].output[0] = model.graph.output[0].name = output_name
        onnx.save(model, path)
        return weights
    import torch

    layer = torch.nn.Linear(inputs, outputs, bias=False)
    layer.weight.data = torch.tensor(weights.T)
    save_script(layer, path)
    return weights


def save_script(module, path):
    import torch

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.jit.script(module).save(str(path))
    return path


def samples(names, steps=12):
    """Yields made-up sensors. `q` and `dq` give the values of the named joints in any order."""
    random = np.random.default_rng(3)
    for index in range(steps):
        position, velocity = (dict(zip(names, random.normal(0, 0.5, len(names)), strict=True)) for _ in range(2))
        rotation = Rotation.from_euler("ZYX", random.normal((0.6, 0, 0), 0.3))
        yield SimpleNamespace(
            index=index,
            q=lambda order, values=position: np.array([values[name] for name in order]),
            dq=lambda order, values=velocity: np.array([values[name] for name in order]),
            rotation=rotation,
            gravity=rotation.inv().apply([0, 0, -1]),
            gyro=random.normal(0, 1, 3),
            velocity=random.normal(0, 1, 3),
            command=random.uniform(-0.3, 0.3, 3) * (index % 4 != 2),
        )


def assert_acts_like(runner, loop, driven, steps=12):
    """`loop(sample)` gives the position or velocity target of each of the `driven` joints."""
    names = runner.spec.joint_names
    modes = dict(zip(runner.spec.action_joints, np.resize(runner.spec.action.mode, len(driven)), strict=True))
    for sample in samples(names, steps):
        fields = {"orientation": sample.rotation.as_quat(), "angular_velocity": sample.gyro}
        fields |= {"joint_velocity": sample.dq(names), "linear_velocity": sample.velocity}
        targets = step(runner, sample.q(names), sample.command, **fields)
        ours = [
            (targets.velocity if modes[name] == "velocity" else targets.position)[names.index(name)] for name in driven
        ]
        np.testing.assert_allclose(ours, loop(sample), atol=2e-5, err_msg=f"step {sample.index}")


def seen_by_torso(sample, first, reference, first_reference):
    """BeyondMimic's six numbers, for a waist that turns about z, x and y."""
    torso, start = (each.rotation * Rotation.from_euler("ZXY", each.q(WAIST)) for each in (sample, first))
    turn = Rotation.from_euler("z", start.as_euler("ZYX")[0] - first_reference.as_euler("ZYX")[0])
    return (torso.inv() * turn * reference).as_matrix()[:, :2].ravel()
