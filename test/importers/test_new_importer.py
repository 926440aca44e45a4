"""An importer takes one new file and one line of the table. Here both are added to a copy of the package."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import thrust_rl_ros
from support.importing import step, write_network
from thrust_rl_ros.inference.loading import load_policy

NEW_FILE = """
import json

NAME = "acme"


def claim(file):
    return file.path.parent.parent / "nets" / "actor.onnx" if file.path.name == "acme.json" else None


def read(source, options, notes):
    settings = json.loads(source.main.read_text())
    notes.assume("The control period is 0.02 s.", "control_dt")
    return {
        "name": source.network.stem,
        "control_dt": 0.02,
        "joint_names": settings["motors"],
        "default_position": settings["pose"],
        "kp": 20,
        "kd": 1,
        "observation": [{"term": "joint_position"}],
        "action": {"scale": settings["gain"]},
    }
"""
NEW_LINE = '    Framework("acme", "Acme Gym", nearby=("../settings/acme.json",)),\n'


@pytest.fixture(scope="module")
def thrust_rl(tmp_path_factory):
    root = tmp_path_factory.mktemp("extended")
    package = Path(shutil.copytree(Path(thrust_rl_ros.__file__).parent, root / "thrust_rl_ros"))
    (package / "importers" / "frameworks" / "acme.py").write_text(NEW_FILE)
    table = package / "importers" / "registry.py"
    table.write_text(table.read_text().replace("FRAMEWORKS = (\n", "FRAMEWORKS = (\n" + NEW_LINE))

    def run(*arguments):
        command = [sys.executable, "-m", "thrust_rl_ros", *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(root), *sys.path])}
        return subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True, timeout=120)

    return run


@pytest.mark.parametrize("source", [".", "settings/acme.json", "nets/actor.onnx"])
def test_its_policy_is_imported_from_the_folder_or_either_file(thrust_rl, tmp_path, source):
    weights = write_network(tmp_path / "nets" / "actor.onnx", 2, 2)
    settings = {"motors": ["hip", "knee"], "pose": [0.1, 0.2], "gain": 0.5}
    (tmp_path / "settings").mkdir()
    (tmp_path / "settings" / "acme.json").write_text(json.dumps(settings))

    result = thrust_rl("import", tmp_path / source, "-o", tmp_path / "policy.onnx")

    assert result.returncode == 0, result.stderr
    runner = load_policy(tmp_path / "policy.onnx", "cpu").runner
    assert (runner.spec.origin.framework, runner.spec.origin.assumptions) == ("acme", ["The control period is 0.02 s."])
    expected = [0.1, 0.2] + 0.5 * (np.array([0.3, -0.4]) @ weights)
    np.testing.assert_allclose(step(runner, [0.4, -0.2]).position, expected, atol=1e-6)


def test_the_help_and_the_refusal_of_an_empty_folder_name_it(thrust_rl, tmp_path):
    assert "Acme Gym" in " ".join(thrust_rl("import", "--help").stdout.split())
    refusal = thrust_rl("import", tmp_path, "-o", tmp_path / "policy.onnx")
    assert refusal.returncode == 2
    assert "Acme Gym" in refusal.stderr
