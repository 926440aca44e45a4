import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

from support import TEST_FOLDER
from support.policies import ACCUMULATOR_PORTS, accumulator, contract, echo, edit_contract, linear, network, state
from thrust_rl_ros import Controller, write_policy
from thrust_rl_ros.contract import policy_file
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.utils.errors import InputError


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "my robot" / "policy é.onnx"
    write_policy(linear(np.ones((9, 3))), contract(observation=[{"term": "joint_position", "history_length": 3}]), path)
    return path


def refused(path, message):
    with pytest.raises(InputError, match=message) as caught:
        Controller.load(path, "cpu")
    assert str(caught.value).startswith(str(path))
    assert "\n" not in str(caught.value)


def test_plain_onnx_runtime_still_runs_the_file(path):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    assert session.run(["actions"], {"obs": np.ones((1, 9), np.float32)})[0].tolist() == [[9, 9, 9]]


def test_every_field_of_the_contract_survives(tmp_path):
    fields = {
        "limits": {"position": [[-1, None], [-2, 2], [-3, 3]], "torque": [20], "velocity": [30], "tilt": 1.0},
        "stand": {"position": [0, 0.8, -1.5], "kp": [60], "kd": [3]},
        "lie": {"position": [0, 1.4, -2.6], "kp": [40], "kd": [2]},
        "statistics": {"samples": 9, "mean": [0] * 3, "std": [1] * 3, "low": [-2] * 3, "high": [2] * 3},
    }
    write_policy(echo(3), contract(**fields, damping_kd=3), tmp_path / "policy.onnx")
    spec = read_policy(tmp_path / "policy.onnx").spec
    assert spec.model_dump(mode="json", include=set(fields), exclude_none=True) == fields
    assert spec.damping_kd == [3]


def test_the_same_network_and_contract_give_the_same_bytes(tmp_path):
    for name in "ab":
        write_policy(echo(3), contract(), tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_file_of_version_1_still_opens():
    policy = Controller.load(TEST_FOLDER / "data" / "policy_v1.onnx", "cpu")
    assert policy.spec.joint_names == ["hip", "knee", "ankle"]
    assert policy.spec.stand.position == [0, 0.8, -1.5]
    assert policy.step(state(joint_velocity=[1, 2, 3])).position == pytest.approx([0.35, 0.7, 0.45])


def test_missing_empty_and_foreign_files_are_named(tmp_path):
    refused(tmp_path / "absent.onnx", "no such file")
    refused(tmp_path, "not a file")
    for content, message in (
        (b"", "empty"),
        (b"joint_names: [a, b]\n", "not an ONNX file"),
        (b"PK\x03\x04", "TorchScript"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (echo(3).SerializeToString(), "no thrust_rl_ros contract.*thrust-rl import"),
    ):
        (tmp_path / "policy_file.onnx").write_bytes(content)
        refused(tmp_path / "policy_file.onnx", message)


def test_a_file_cut_off_anywhere_is_refused(path):
    data = path.read_bytes()
    for length in [*range(1, 400), *range(400, len(data), 97), len(data) - 1]:
        path.write_bytes(data[:length])
        refused(path, "cut off")


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.onnx").open("wb") as stream:
        stream.truncate(policy_file.MAX_FILE_BYTES + 1)
    refused(tmp_path / "huge.onnx", "limit of 1024 MiB")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stored: stored.update(version=3, novelty=1), "version 3 is newer.*Upgrade"),
        (lambda stored: stored.pop("version"), "no version"),
        (lambda stored: stored["spec"].pop("kp"), "kp: this is missing"),
        (lambda stored: stored["spec"].update(kd=[1, 2]), "kd has 2 values"),
        (lambda stored: stored["spec"].update(kp=-1), "must not be negative"),
        (lambda stored: stored["spec"].update(control_dt=float("nan")), "control_dt"),
        (lambda stored: stored["spec"]["limits"].update(torque=[1, 2]), "limits.torque has 2 values"),
        (lambda stored: stored["spec"]["observation"][0].update(term="sonar"), "unknown term 'sonar'"),
        (lambda stored: stored["spec"]["observation"][0].update(history_length=2), "takes 9 values.*give 6"),
        (lambda stored: stored["spec"]["network"].update(action_output="action"), "no output 'action'.*'actions'"),
        (lambda stored: stored["spec"]["history"].update(fill="zeros"), "reference sequence: at step 0 the action"),
        (lambda stored: stored["spec"]["action"].update(scale=2), "reference sequence: at step 0 the position"),
        (lambda stored: stored.update(reference=stored["reference"][:3]), "no longer than its history"),
    ],
)
def test_a_changed_contract_is_refused(path, change, message):
    edit_contract(path, change)
    refused(path, message)


def test_changed_weights_are_refused(path):
    model = onnx.load(path)
    model.graph.CopyFrom(linear(np.full((9, 3), 1.01)).graph)
    onnx.save(model, path)
    refused(path, "does not reproduce its reference sequence")


@pytest.mark.parametrize("text", ["{", "[" * 100_000, "[]"], ids=["cut", "nested", "list"])
def test_damaged_json_is_refused(path, text):
    model = onnx.load(path)
    helper.set_model_props(model, {policy_file.METADATA_KEY: text})
    onnx.save(model, path)
    refused(path, "damaged")


def test_weights_in_a_side_file_are_taken_in_when_writing_and_refused_when_loading(tmp_path, path):
    onnx.save(echo(3), tmp_path / "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    write_policy(tmp_path / "net.onnx", contract(), tmp_path / "whole.onnx")
    (tmp_path / "net.data").unlink()
    assert Controller.load(tmp_path / "whole.onnx", "cpu").spec.control_dt == 0.02
    with pytest.raises(InputError, match="side file"):
        write_policy(tmp_path / "net.onnx", contract(), tmp_path / "whole.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True, size_threshold=0)
    refused(path, "side file")


@pytest.mark.parametrize(
    ("model", "ports", "message"),
    [
        (accumulator(), {}, "one output should be left, but there are 3"),
        (accumulator(), {"action_output": "actions"}, r"one input should be left, but there are 3 \(obs, sum_in"),
        (echo(3), ACCUMULATOR_PORTS, "no input 'sum_in'"),
        (network([helper.make_node("Magic", ["x"], ["y"])], {"x": [1, 3]}, {"y": [1, 3]}), {}, "cannot run.*Magic"),
        (
            network([helper.make_node("RandomNormalLike", ["x"], ["y"])], {"x": [1, 3]}, {"y": [1, 3]}),
            {},
            "does not reproduce",
        ),
    ],
)
def test_a_network_that_does_not_fit_is_refused_and_the_old_file_stays(path, model, ports, message):
    before = path.read_bytes()
    with pytest.raises(InputError, match=message):
        write_policy(model, contract(network=ports), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 10**12) | st.floats() | st.sampled_from(["", "hip", "obs", "extra"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["term", "joints"]), inner),
    max_leaves=4,
)


def test_any_damage_to_the_contract_is_refused_in_words_or_is_harmless(path):
    original = path.read_bytes()

    @settings(max_examples=400)
    @given(st.data())
    def damage(data):
        def change(stored):
            parent, key = stored, data.draw(st.sampled_from(["spec", "spec", "reference"]))
            while parent[key] and isinstance(parent[key], (dict, list)) and data.draw(st.integers(0, 5)):
                parent = parent[key]
                key = data.draw(st.sampled_from(sorted(parent) if isinstance(parent, dict) else range(len(parent))))
            parent[key] = data.draw(JSON_VALUES)

        path.write_bytes(original)
        edit_contract(path, change)
        try:
            policy = Controller.load(path, "cpu")
        except InputError:
            return
        assert policy.step(state(joint_position=[1.1, 0.2, -0.3])).action == pytest.approx([3, 3, 3])

    damage()
