"""Unitree's config.yaml with several states becomes a policy set."""

import json

import numpy as np
import pytest

from support.importing import BIPED, write_network, write_yaml
from support.rigs import Rig
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.utils.yaml_io import read_yaml

DANCE = {"policy_dir": "config/policy/dance/", "motion_file": "clip.npz"}
STATES = {
    "_": {name: {"id": 1} for name in ("FixStand", "Mimic_Dance-1", "Mimic_Bow", "Velocity")},
    "FixStand": {"transitions": {"Velocity": "RB + X.on_pressed"}},
    "Mimic_Dance-1": DANCE,
    "Mimic_Bow": DANCE | {"time_end": 0.06, "end_state": "FixStand"},
    "Unused": {"policy_dir": "nowhere"},
    "Velocity": {
        "transitions": {"Mimic_Dance-1": "LT(2s) + down.on_pressed", "Mimic_Bow": "RB + up.on_pressed"},
        "policy_dir": "../logs",
    },
}


@pytest.fixture
def config(tmp_path):
    deploy = {"joint_ids_map": [12, 13, 14, 0, 1, 2, 3], "step_dt": 0.02, "stiffness": [9] * 15, "damping": [1] * 15}
    deploy |= {"default_joint_pos": [0] * 7, "actions": {"JointPositionAction": {}}}
    runs = {"g1/config/policy/dance": ("motion_command", 14), "logs/1": ("last_action", 7)}
    for folder, (term, size) in (runs | {"logs/2": ("velocity_commands", 3)}).items():
        write_yaml(tmp_path / folder / "params" / "deploy.yaml", deploy | {"observations": {term: {"params": {}}}})
        write_network(tmp_path / folder / "exported" / "policy.onnx", size, 7)
    bodies = {"body_pos_w": np.zeros((9, 1, 3)), "body_quat_w": np.tile([1, 0, 0, 0], (9, 1, 1))}
    np.savez(tmp_path / "g1" / "clip.npz", joint_pos=np.zeros((9, 7)), joint_vel=np.zeros((9, 7)), **bodies)
    return write_yaml(tmp_path / "g1" / "config" / "config.yaml", {"FSM": STATES})


def run(source, output):
    return main(["import", str(source), "--robot", str(BIPED), "-o", str(output), "--no-check", "--json"])


def test_each_state_in_use_becomes_a_policy_with_its_button_and_its_end(config, tmp_path, capsys):
    output = tmp_path / "out" / "policies.yaml"
    assert run(config, output) == 0
    assert list(read_yaml(output).items()) == [
        ("velocity", {"file": "velocity.onnx", "button": "RB+right"}),
        ("mimic_dance_1", {"file": "mimic_dance_1.onnx", "button": "LT+down", "then": "velocity"}),
        ("mimic_bow", {"file": "mimic_bow.onnx", "button": "RB+up", "then": "velocity"}),
    ]
    notes = " ".join(json.loads(capsys.readouterr().out)["notes"])
    assert ("velocity is RB+right, as RB+X" in notes, "Mimic_Bow ends in FixStand" in notes) == (True, True)
    walk, dance, bow = Rig(output, gamepad=True).supervisor.switcher.slots.values()
    assert (walk.can_halt, dance.spec.motion.frames, bow.spec.motion.frames) == (True, 9, 4)
    assert run(config.parent.parent, output) == 0
    output.write_text("mine: velocity.onnx")
    assert (run(config, output), output.read_text()) == (2, "mine: velocity.onnx")


def test_a_state_without_a_policy_is_named_before_anything_is_written(config, tmp_path, capsys):
    write_yaml(config, {"FSM": {"Velocity": STATES["Velocity"], "Unused": STATES["Unused"]}})
    assert (run(config, tmp_path / "out" / "policies.yaml"), (tmp_path / "out").exists()) == (2, False)
    assert "line 8: FSM.Unused.policy_dir: " in capsys.readouterr().err
    assert (run(config, tmp_path / "one.onnx"), "Give -o policies.yaml" in capsys.readouterr().err) == (2, True)
