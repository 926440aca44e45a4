import json

import onnx
import pytest

from support import ROVER
from support.framework_files import write_mjlab, write_unitree
from support.importing import BIPED, LEGS, imported, write_yaml
from support.policies import WHEELS, contract, echo
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.importers.convert import import_policy
from thrust_rl_ros.utils.errors import InputError


def test_the_rule_that_a_refusal_suggests_renames_the_joints_everywhere(tmp_path):
    write_mjlab(tmp_path / "run.onnx", joint_names="left_hip,left_foot,right_hip,right_foot")
    with pytest.raises(InputError, match="no joint left_foot, right_foot") as refusal:
        imported(tmp_path, BIPED)
    spec = imported(tmp_path, BIPED, rename=[str(refusal.value).split("'")[1]]).spec
    assert (spec.joint_names, spec.action_joints) == (LEGS, LEGS)


def test_joints_take_a_drivers_names_and_keep_the_models_limits(tmp_path):
    write_unitree(tmp_path)
    spec = imported(tmp_path, rename=["front_left=m1", "rear_*=back/*"]).spec
    assert (spec.joint_names, spec.limits.torque) == (["m1", "back/left", "front_right", "back/right"], [10] * 4)
    assert spec.observation[1].params["joints"] == ["back/right", "m1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rename": ["tail=head"]}, "fits no joint"),
        ({"rename": ["a*=b"]}, "write it as OLD=NEW"),
        ({"rename": ["front_left=rear_left"]}, "'rear_left' occurs twice"),
        ({"joints": WHEELS}, "names its joints itself"),
        ({"extra": {"scan": 3}}, "no unknown term scan"),
        ({"choose": {"joints": "model"}}, "leave no such thing open"),
        ({"changes": ["kq=3"]}, "run.onnx: override 'kq=3': kq: unknown key"),
    ],
)
def test_a_flag_that_does_not_apply_is_refused(tmp_path, options, message):
    write_mjlab(tmp_path / "run.onnx")
    with pytest.raises(InputError, match=message):
        imported(tmp_path, robot=None, **options)


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({}, None),
        ({"kp": 0}, "kp is 0 at left_hip"),
        ({"kp": 0, "kd": 0, "action": {"mode": "velocity"}}, "kd is 0"),
        ({"kp": 0, "kd": 0, "action": {"mode": "effort"}}, None),
        ({"kd": 0}, "kd is next to nothing"),
        ({"kp": 0.5, "kd": 20}, "not swapped"),
        ({"kp": 4500, "kd": 50}, "very high"),
        ({"kp": 0.35, "kd": 0.01}, "very low"),
        ({"kp": [20, 20, 40, 20]}, "gains of left_hip differ from those of the other side"),
        ({"default_position": [0, 45, 0, 0]}, "default position of left_knee is outside"),
    ],
)
def test_implausible_values_get_one_warning(tmp_path, changes, warning, capfd):
    onnx.save(echo(4), tmp_path / "net.onnx")
    path = write_yaml(tmp_path / "c.yaml", contract(**{"joint_names": LEGS, "default_position": 0} | changes))
    assert (
        main(["import", str(path), "--robot", str(BIPED), "--no-check", "-o", str(tmp_path / "p.onnx"), "--json"]) == 0
    )
    idle, *others = json.loads(capfd.readouterr().out)["warnings"]
    assert "does not command the robot's waist_yaw_joint" in idle
    assert [warning in each for each in others] == [True] * bool(warning)


def test_the_flags_reach_the_importer(tmp_path, capfd):
    write_unitree(tmp_path)
    flags = ["--joints", "['a', 'b', 'c', 'd']", "--rename", "a=z", "--set", "kd=0", "--control-dt", "1e-2"]
    assert main(["import", str(tmp_path), *flags, "-o", str(tmp_path / "p.onnx")]) == 0
    spec, text = read_policy(tmp_path / "p.onnx").spec, capfd.readouterr().out
    assert (spec.joint_names, spec.control_dt) == (list("bdzc"), 0.01)
    assert all(
        part in text for part in ("Over 102 steps its actions are within 0 of", "Warning: kd is next to nothing")
    )
    assert (
        main(["import", str(tmp_path), "--robot", str(ROVER), "--joints", "a,b", "-o", str(tmp_path / "p.onnx")]) == 2
    )
    assert "--joints has 2 names" in capfd.readouterr().err


def test_each_stage_is_reported_as_it_begins(tmp_path):
    write_mjlab(tmp_path / "run.onnx")
    stages = {}
    import_policy(tmp_path, tmp_path / "out.onnx", advance=stages.__setitem__)
    assert list(stages) == sorted(stages)
    assert [doing.split()[0] for doing in stages.values()] == ["finding", "reading", "comparing", "recording"]
