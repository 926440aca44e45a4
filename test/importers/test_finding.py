import pytest

from support.framework_files import DEPLOY_YAML, write_mjlab, write_unitree
from support.importing import (
    imported,
    write_network,
    write_yaml,
)
from support.policies import WHEELS
from thrust_rl_ros.importers.convert import import_policy
from thrust_rl_ros.importers.finding import find_policy
from thrust_rl_ros.utils.errors import InputError


def test_a_policy_is_found_from_either_file_or_any_folder_above(tmp_path, monkeypatch):
    run = write_unitree(tmp_path / "my robot")
    monkeypatch.chdir(run / "params")
    for source in (tmp_path, run, run / "exported", run / "exported" / "policy.onnx", type(run)("deploy.yaml")):
        assert find_policy(source)[1].main == run / "params" / "deploy.yaml"


def test_no_policy_several_and_a_cut_off_one_are_told_apart(tmp_path):
    with pytest.raises(InputError, match="no such file or folder"):
        find_policy(tmp_path / "absent")
    with pytest.raises(InputError, match=r"found no policy.*a contract in YAML.*Isaac Lab.*unitree_rl_lab"):
        find_policy(tmp_path)
    first, second = write_mjlab(tmp_path / "a" / "run.onnx"), write_mjlab(tmp_path / "b" / "run.onnx")
    with pytest.raises(InputError, match="holds 2 policies"):
        find_policy(tmp_path)
    second.write_bytes(first.read_bytes()[:99])
    with pytest.raises(InputError, match="cut off"):
        find_policy(second.parent)


def test_only_an_earlier_import_is_ever_overwritten(tmp_path):
    source = write_mjlab(tmp_path / "run.onnx")
    before = source.read_bytes()
    with pytest.raises(InputError, match="exists and is not a thrust_rl_ros policy"):
        import_policy(source, source)
    assert source.read_bytes() == before
    imported(tmp_path)
    with pytest.raises(InputError, match="already"):
        import_policy(tmp_path / "out.onnx", tmp_path / "again.onnx")


def test_a_bare_network_gets_a_draft_that_imports_once_its_gaps_are_filled(tmp_path):
    write_network(tmp_path / "net.onnx", 21, 4)
    draft = tmp_path / "out_contract.yaml"
    with pytest.raises(InputError, match=r"net.onnx: there are no settings.*draft .*out_contract.yaml"):
        imported(tmp_path / "net.onnx")
    assert "takes 21 values, and gives 4" in draft.read_text()
    for source in (draft, tmp_path / "net.onnx"):
        with pytest.raises(InputError, match=r"out_contract.yaml: line \d+: control_dt: this is still TODO"):
            imported(source)
    text = draft.read_text().replace("- TODO\n", "").replace("joint_names: TODO", f"joint_names: {WHEELS}")
    draft.write_text(text := text.replace(": TODO", ": 0.5"))
    assert imported(draft).spec.joint_names == WHEELS


def test_files_that_are_not_understood_are_named_and_an_edited_draft_stays(tmp_path):
    write_network(tmp_path / "net.onnx", 4, 4)
    write_yaml(tmp_path / "odd.yaml", {"inputs": ["joints"]})
    (tmp_path / "out_contract.yaml").write_text("mine")
    with pytest.raises(InputError, match=r"none of odd.yaml.* is in a known layout.*out_contract_2.yaml"):
        imported(tmp_path / "net.onnx")
    assert (tmp_path / "out_contract.yaml").read_text() == "mine"


def test_other_files_and_configs_without_a_network_do_not_count(tmp_path):
    run = write_unitree(tmp_path)
    write_yaml(tmp_path / "other" / "params" / "deploy.yaml", {"joint_ids_map": [0]})
    (tmp_path / "empty.yaml").touch()
    (tmp_path / "broken.yaml").write_text("kp: [")
    imported(tmp_path)
    assert find_policy(tmp_path)[1].network == run / "exported" / "policy.onnx"


def test_a_backup_yields_and_another_config_is_another_policy(tmp_path):
    deploy = write_unitree(tmp_path) / "params" / "deploy.yaml"
    deploy.with_name("deploy copy.yaml").write_text(DEPLOY_YAML)
    assert find_policy(tmp_path)[1].main == deploy
    deploy.with_name("fast.yaml").write_text(DEPLOY_YAML)
    with pytest.raises(InputError, match="holds 2 policies"):
        find_policy(tmp_path)


def test_what_describes_a_network_from_outside_wins_from_every_folder(tmp_path):
    run = write_unitree(tmp_path)
    write_mjlab(run / "exported" / "policy.onnx")
    assert {find_policy(source)[0].NAME for source in (run, run / "exported")} == {"unitree_rl_lab"}
    (run / "exported" / "contract.yaml").write_text("observation: []\nobservation: []")
    with pytest.raises(InputError, match="repeats the key"):
        find_policy(run)
