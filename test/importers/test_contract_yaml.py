import json
import re
import shutil

import numpy as np
import onnx
import pytest
from onnx import helper

from support import MODELS, ROOT
from support.framework_files import DEPLOY_YAML, write_unitree
from support.importing import BIPED, LEGS, imported, step, write_network, write_yaml
from support.policies import contract, echo, network, remembering
from thrust_rl_ros import Controller, RobotState, write_policy
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.utils.errors import InputError


def run(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.fixture
def written(tmp_path):
    shutil.copy(MODELS / "quadruped_walk.onnx", tmp_path / "my walk.onnx")
    assert run("inspect", tmp_path / "my walk.onnx", "--contract", tmp_path / "edits" / "walk.yaml") == 0
    return tmp_path / "edits" / "walk.yaml"


def odd_policy(path):
    model, spec = remembering()
    rows = {"joint_position": [[1, 2, 3]], "joint_velocity": [[0, 0, 0]]}
    spec["motion"] = rows | {"anchor_position": [[0, 0, 1]], "anchor_orientation": [[0, 0, 0, 1]]}
    write_policy(model, spec | {"name": "a: #b", "joint_names": ["1e3", "on", "knie ü"], "kd": 1e-5}, path)


def gymnasium_policy(path):
    write_policy(
        echo(2), {"control_dt": 1, "observation": [{"term": "extra", "params": {"key": "obs", "size": 2}}]}, path
    )


@pytest.mark.parametrize("write", [odd_policy, gymnasium_policy, "quadruped_walk.onnx", "cart_pole_balance.onnx"])
def test_what_inspect_writes_imports_to_the_same_policy(tmp_path, write):
    first, second = tmp_path / "first.onnx", tmp_path / "second.onnx"
    write(first) if callable(write) else shutil.copy(MODELS / write, first)
    assert (
        run("inspect", first, "--contract", tmp_path / "c.yaml")
        == run("import", tmp_path / "c.yaml", "-o", second)
        == 0
    )
    before, after = (read_policy(path) for path in (first, second))
    implied = {"origin": True, "action": {"joints"}}
    assert after.spec.model_dump(exclude=implied) == before.spec.model_dump(exclude=implied)
    assert after.spec.action_joints == before.spec.action_joints
    assert (after.reference, after.network.graph) == (before.reference, before.network.graph)


def test_a_contract_that_comes_back_unchanged_is_not_called_edited(tmp_path):
    write_unitree(tmp_path / "run", DEPLOY_YAML.replace("[2, 2, 2]", "[1, 1, 1]"))
    first = imported(tmp_path / "run")
    assert run("inspect", tmp_path / "run" / "out.onnx", "--contract", tmp_path / "c.yaml") == 0
    assert imported(tmp_path / "c.yaml", robot=None).assumed == first.assumed


def test_an_edit_counts_and_is_never_overwritten(written, capfd):
    edited = "\ufeff" + re.sub(r"tilt: .*", "tilt: 5e-1", written.read_text()).replace("\n", "\r\n")
    written.write_bytes(edited.encode())
    spec = imported(written, robot=None).spec
    assert (spec.limits.tilt, spec.statistics is None) == (0.5, False)
    assert run("inspect", written.parents[1] / "my walk.onnx", "--contract", written) == 2
    assert ("may hold your edits" in capfd.readouterr().err, written.read_bytes()) == (True, edited.encode())


def test_statistics_go_when_the_observation_changes(written):
    runner = imported(written, robot=None, changes=["observation.0.scale=7"])
    assert (runner.spec.statistics, "statistics were dropped" in runner.warnings) == (None, True)


def test_a_policy_file_is_changed_in_place(written):
    path = written.parents[1] / "my walk.onnx"
    assert run("import", path, "--set", "limits.tilt=0.7", "--rename", "*=my_*", "-o", path) == 0
    spec = read_policy(path).spec
    assert (spec.limits.tilt, spec.joint_names[0][:3], spec.statistics is None) == (0.7, "my_", False)


def test_the_short_contract_of_the_docs(tmp_path):
    text = re.search(r"```yaml\n(.*?)```", (ROOT / "docs" / "import.md").read_text(), re.DOTALL)[1]
    (tmp_path / "contract.yaml").write_text(text)
    write_network(tmp_path / "policy_1.pt", 270, 12)
    joints = [f"{leg}_{part}_joint" for leg in ("FL", "FR", "RL", "RR") for part in ("hip", "thigh", "calf")]
    spec = imported(tmp_path, robot=None, joints=joints).spec
    assert (list(spec.default_position[3:9]), spec.action.scale[:2]) == (
        [-0.1, 0.8, -1.5, 0.1, 1.0, -1.5],
        [0.125, 0.25],
    )
    assert spec.history.ages_of(spec.observation[2]) == [0, 1, 2, 3, 4, 5]


def test_a_contract_from_elsewhere_describes_a_bare_network_and_keeps_its_limits(tmp_path):
    onnx.save(echo(4), tmp_path / "net.onnx")
    path = write_yaml(
        tmp_path / "elsewhere" / "c.yml", contract(joint_names=LEGS, default_position=0, limits={"torque": 5})
    )
    limits = imported(tmp_path / "net.onnx", BIPED, contract=path).spec.limits
    assert (limits.torque, limits.position[0][1]) == ([5], pytest.approx(np.pi / 2))


@pytest.mark.parametrize(
    ("fed", "produced", "is_a_guess"),
    [("h_in", "h_out", False), ("h0", "hn", False), ("state", "next_state", False), ("input.3", "onnx::Add_7", True)],
)
def test_state_ports_are_paired_by_name_or_else_by_size(tmp_path, fed, produced, is_a_guess):
    nodes = [helper.make_node("Add", ["obs", fed], [produced]), helper.make_node("Neg", [produced], ["action"])]
    onnx.save(network(nodes, {fed: [1, 3], "obs": [1, 3]}, {produced: [1, 3], "action": [1, 3]}), tmp_path / "net.onnx")
    runner = imported(write_yaml(tmp_path / "c.yaml", contract(default_position=0)), robot=None)
    assert [step(runner, [1, 0, 0]).action[0] for _ in range(2)] == [-1, -2]
    assert (produced in runner.assumed) == is_a_guess


def test_a_time_input_is_not_taken_for_state(tmp_path):
    nodes = [helper.make_node("Add", ["obs", "time"], ["actions"]), helper.make_node("Neg", ["time"], ["value"])]
    onnx.save(
        network(nodes, {"obs": [1, 3], "time": [1, 1]}, {"actions": [1, 3], "value": [1, 1]}), tmp_path / "net.onnx"
    )
    with pytest.raises(InputError, match=r"there are 2 \(obs, time\)"):
        imported(write_yaml(tmp_path / "c.yaml", contract()), robot=None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 3}, "version 3 is newer"),
        ({"source": "absent.onnx"}, "absent.onnx: no such file"),
        ({"observation": ["joint_pos"]}, "unknown term 'joint_pos'. Did you mean 'joint_position'"),
        ({"kp": {"hip": 1}}, "kp: there is no value for knee, ankle"),
        ({"kp": {".*": 1, "hipp": 2}}, "kp: 'hipp' matches none"),
        ({"histry": {}}, "unknown key 'histry'"),
        ({"every_term": [1]}, "every_term: give"),
        ({"joint_names": None}, "names no joints"),
        ({"control_dt": None}, "control_dt: this is missing"),
    ],
)
def test_a_bad_contract_is_named(tmp_path, changes, message):
    onnx.save(echo(3), tmp_path / "net.onnx")
    with pytest.raises(InputError, match=message):
        imported(write_yaml(tmp_path / "c.yaml", contract(**changes)), robot=None)


def test_inspect_shows_a_clips_length_and_not_its_rows(tmp_path, capfd):
    odd_policy(tmp_path / "p.onnx")
    assert run("inspect", tmp_path / "p.onnx", "--json") == 0
    assert json.loads(capfd.readouterr().out)["motion"] == {"frames": 1}


def test_swapping_two_names_swaps_them_everywhere(written):
    before = imported(written, robot=None).spec.joint_names
    after = imported(written, robot=None, changes=[f"joint_names.0={before[1]}", f"joint_names.1={before[0]}"]).spec
    assert after.action_joints == after.joint_names != before
    assert not any("joints" in term.params for term in after.observation)


def test_setting_one_terms_clip_leaves_the_others(tmp_path):
    write_network(tmp_path / "net.onnx", 6, 3)
    terms = {"observation": ["command", "joint_position"], "every_term": {"clip": [-5, 5]}}
    spec = imported(write_yaml(tmp_path / "c.yaml", contract(**terms)), None, changes=["observation.0.clip.1=1"]).spec
    assert [term.clip for term in spec.observation] == [[(-5, 1)], [(-5, 5)]]


TYPED = """\
control_dt: 0.02
joint_names: [hip, knee, ankle]
default_position: 0
kp: 40
kd: 1
observation:
  - command
  - term: gait_phase
    scale: 2
    params:
      period: 0.5
every_term:
  history_length: 2
history:
  fill: zeros
action:
  mode: position
"""


def typed(folder, old="", new="", changes=()):
    write_network(folder / "net.onnx", 10, 3)
    (folder / "c.yaml").write_text(TYPED.replace(old, new))
    return imported(folder / "c.yaml", robot=None, changes=changes)


@pytest.mark.parametrize(
    ("old", "new", "changes", "message"),
    [
        ("kp: 40", "kp: yes", [], "line 4: kp: it is no switch"),
        ("kd: 1", "kd: [1, 1]", [], "line 5: kd: it has 2 values"),
        ("ankle", "hip", [], "line 2: joint_names.2: 'hip' occurs twice"),
        ("- command", "- COMMAND", [], "line 7: observation.0: unknown term 'COMMAND'. Did you mean 'command'?"),
        ("scale: 2", "scale: [1, 2, 3]", [], "line 9: observation.1.scale: it has 3 values"),
        ("period: 0.5", "period: 0", [], "line 11: observation.1.params.period: Input should be greater"),
        ("length: 2", "length: 0", [], "line 13: observation.0.history_length: Input should be greater"),
        ("length: 2", "length: 3", [], "line 6: observation: the contract does not fit its network"),
        ("mode: position", "joints: [hip, nee, ankle]", [], "line 17: action.joints.1: joint 'nee' is not in"),
        ("mode: position", "scale: [1, 2]", [], "line 17: action.scale: it has 2 values"),
        ("", "", ["action.scale=[1, 2]"], "override 'action.scale=[1, 2]': action.scale: it has 2 values"),
    ],
)
def test_an_error_names_its_line_or_its_override(tmp_path, old, new, changes, message):
    with pytest.raises(InputError) as error:
        typed(tmp_path, old, new, changes)
    assert str(error.value).startswith(f"{tmp_path / 'c.yaml'}: {message}")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("mode: position", "mode: [Position, POSITION, position]"),
        ("fill: zeros", "fill: Zeros\n  layout:"),
        ("period: 0.5", "period: '0.5'\n      layout: SIN_COS"),
        ("- command", "- {term: command, params: }"),
    ],
)
def test_a_contract_as_people_type_it_acts_like_a_clean_one(tmp_path, old, new):
    clean, other = typed(tmp_path), typed(tmp_path, old, new)
    assert other.spec.history == clean.spec.history
    for _ in range(3):
        assert step(other, [1, 0, 0]).position.tolist() == step(clean, [1, 0, 0]).position.tolist()


def write_chain(folder, suffix):
    weights = write_network(folder / f"encoder{suffix}", 12, 2), write_network(folder / f"net{suffix}", 9, 4)
    terms = [
        "command",
        "encoder_output",
        "joint_position",
        {"term": "joint_position", "history_length": 3, "input": "encoder"},
    ]
    files = {"source": f"net{suffix}", "encoder": f"encoder{suffix}", "observation": terms}
    return write_yaml(folder / "c.yaml", contract(joint_names=LEGS, default_position=0, **files)), *weights


@pytest.mark.parametrize("suffix", [".onnx", ".pt"])
def test_an_encoder_is_chained_before_the_policy(tmp_path, suffix, device):
    path, encoder, weights = write_chain(tmp_path, suffix)
    imported(path, robot=None)
    policy, frames = Controller.load(tmp_path / "out.onnx", device), []
    for position in np.random.default_rng(0).normal(size=(5, 4)):
        frames += [position] * (1 if frames else 3)
        expected = np.concatenate([[0.1, 0.2, 0.3], np.concatenate(frames[-3:]) @ encoder, position]) @ weights
        assert policy.step(RobotState(position), (0.1, 0.2, 0.3)).action == pytest.approx(expected, abs=1e-5)
    assert imported(tmp_path / "out.onnx", robot=None, changes=["kp=7"]).spec.kp[0] == 7


def test_an_encoder_without_a_place_for_its_output_is_refused(tmp_path):
    path, *_ = write_chain(tmp_path, ".onnx")
    path.write_text(path.read_text().replace("- encoder_output\n", ""))
    with pytest.raises(InputError, match=r"line \d+: encoder: .*the term encoder_output"):
        imported(path, robot=None)
