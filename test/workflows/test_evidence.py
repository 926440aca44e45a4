"""What `import` and `check` record in a policy's file, and what the supervisor makes of it."""

import json
import shutil
import time

import onnx
import onnxruntime
import pytest

from support.policies import contract, echo, with_record
from support.rigs import QUADRUPED, WALK, Rig, SimRig, small_policy, walker, wobble
from thrust_rl_ros import write_policy
from thrust_rl_ros.contract.policy_file import EVIDENCE_KEY, metadata_of, read_policy
from thrust_rl_ros.importers.convert import import_policy
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.workflows.check.run import check

FLIPPED = {"action": {"scale": -0.25}}


@pytest.fixture
def checked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("thrust_rl_ros.workflows.check.run.draw", lambda *_: b"")

    def checked(policy, robot=QUADRUPED, **options):
        check(policy, robot, seconds=2, sweeps=False, **options)
        return read_policy(policy).evidence.simulation

    return checked


def refusal_of_swap(rig, path):
    switcher = rig.supervisor.switcher
    switcher.begin_swap(path, rig.supervisor.is_moving)
    while not switcher.poll_swap(rig.supervisor.is_moving, rig.supervisor.is_running):
        rig.run(0.02) if switcher.incoming else time.sleep(0.001)
    return switcher.swap_refusal


@pytest.mark.parametrize(
    ("limits", "lacks"),
    [({}, "position and torque"), ({"position": [-1, 1]}, "torque"), ({"position": [-1, 1], "torque": 1e9}, "torque")],
)
def test_nothing_moves_without_position_and_torque_limits_but_a_dry_run_runs(tmp_path, limits, lacks):
    write_policy(echo(3), contract(limits=limits), tmp_path / "p")
    rig, dry = Rig(tmp_path / "p", start_mode="run"), Rig(tmp_path / "p", dry_run=True)
    rig.run(0.1), dry.run(0.1)
    with pytest.raises(InputError, match=f"has no {lacks} limits. Take them .* `thrust-rl check FILE --robot XML`"):
        rig.supervisor.ask("stand")
    assert (rig.sent["joint_commands"], len(dry.steps)) == ([], 5)


def test_a_check_supplies_every_limit_and_leaves_the_policys_identity(tmp_path, checked):
    policy = walker(tmp_path, limits={}, command_limits=None)
    digest, record = read_policy(policy).digest, checked(policy)
    assert (record.outcome, read_policy(policy).digest) == ("passed", digest)
    onnxruntime.InferenceSession(policy, providers=["CPUExecutionProvider"])
    rig = SimRig(policy, start_mode="run")
    rig.run(3, (5, -5, 5))
    assert (rig.mode, rig.robot.fell, rig.steps[-1]["command"].tolist()) == ("run", False, [1, -0.5, 1])
    limits, shipped = rig.supervisor.switcher.joint_limits, read_policy(WALK).spec.limits
    assert (limits.torque.tolist(), limits.low.tolist()) == (shipped.torque, [low for low, _ in shipped.position])
    assert (limits.action, limits.velocity.max()) == (record.action_limit, record.velocity_limit)


def test_a_check_allows_only_commands_at_which_the_robot_stayed_up(tmp_path, checked):
    terms = [term.model_dump() for term in read_policy(WALK).spec.observation]
    terms[2]["scale"] = 1.45
    record = checked(walker(tmp_path, command_limits=None, observation=terms, limits={"tilt": 0.15}))
    assert record.outcome == "passed"
    assert 0.5 <= record.command_limits[0][1] < 1


def test_without_a_check_an_open_command_stays_moderate_and_the_action_within_reach(tmp_path):
    policy = walker(tmp_path, command_limits=[[None, 1], [None, None], [-0.1, None]], limits={})
    rig = SimRig(with_record(policy, QUADRUPED), start_mode="run")
    rig.run(0.2, (-5, 5, 5))
    assert rig.steps[-1]["command"].tolist() == [-0.5, 0.3, 0.5]
    assert 10 < rig.supervisor.switcher.joint_limits.action < 100


def test_a_policy_that_fell_in_its_check_does_not_start(tmp_path, checked):
    policy = walker(tmp_path, **FLIPPED)
    assert checked(policy).outcome == "fell"
    rig = SimRig(policy, start_mode="run")
    rig.run(0.1)
    assert "cannot start: the policy fell or was stopped in its check on quadruped.xml" in rig.status("Safety").message


def test_a_failure_on_another_model_or_at_a_users_command_leaves_a_pass(tmp_path, checked):
    policy, weak = shutil.copy(WALK, tmp_path / "p.onnx"), tmp_path / "weak.xml"
    weak.write_text(QUADRUPED.read_text().replace("<worldbody>", '<option gravity="0 0 -90"/><worldbody>'))
    checked(policy, weak)
    checked(policy, commands=[(0.2, 0, 0)])
    assert policy.read_bytes() == WALK.read_bytes()


def test_an_edit_voids_the_pass(tmp_path):
    policy = shutil.copy(WALK, tmp_path / "p.onnx")
    warnings = import_policy(policy, tmp_path / "q.onnx", changes=["action.scale=-0.25"]).warnings
    edited = read_policy(tmp_path / "q.onnx").evidence.simulation
    assert (edited.outcome, len(edited.robot.feet), "no longer counts" in warnings[0]) == ("untried", 4, True)
    model = onnx.load(policy)
    model.graph.initializer[0].raw_data = bytes(len(model.graph.initializer[0].raw_data))
    onnx.save(model, policy)
    assert read_policy(policy).evidence.simulation is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record.update(version=2), "version 2 is newer"),
        (lambda record: record["simulation"]["robot"].update(torque=[1, 2]), "has 2 values"),
        (lambda record: record["simulation"].update(outcome="fine"), "outcome"),
    ],
)
def test_evidence_that_cannot_be_read_is_named(tmp_path, change, message):
    model = onnx.load(WALK)
    change(record := json.loads(metadata_of(model)[EVIDENCE_KEY]))
    onnx.helper.set_model_props(model, metadata_of(model) | {EVIDENCE_KEY: json.dumps(record)})
    onnx.save(model, tmp_path / "p.onnx")
    with pytest.raises(InputError, match=f"evidence: .*{message}"):
        read_policy(tmp_path / "p.onnx")


@pytest.mark.parametrize("mode", ["run", "stand"])
def test_only_a_policy_that_has_passed_takes_over_a_robot_that_moves(tmp_path, checked, mode):
    rig = SimRig(start_mode=mode)
    rig.run(0.5)
    flipped, same = walker(tmp_path, name="flipped.onnx", **FLIPPED), walker(tmp_path)
    for policy in (flipped, same):
        assert "has no record of passing in simulation" in refusal_of_swap(rig, policy)
        checked(policy)
    assert ("the policy fell" in refusal_of_swap(rig, flipped), refusal_of_swap(rig, same)) == (True, "")
    assert (rig.mode, rig.robot.fell) == (mode, False)


def test_the_robots_limits_stay_in_force_across_swaps(tmp_path):
    rig = Rig(small_policy(tmp_path, limits={"position": [-1, 1], "torque": [1, 2, 3], "velocity": 9, "tilt": 0.5}))
    reordered = {"joint_names": ["ankle", "knee", "hip"], "default_position": 0, "action": {"scale": 9}}
    for limits, torque in (({"torque": [9, 0.5, 9], "position": [-5, 0.8]}, [1, 0.5, 3]), ({}, [1, 2, 3])):
        write_policy(echo(3), contract(**reordered, limits=limits), tmp_path / "new.onnx")
        assert refusal_of_swap(rig, tmp_path / "new.onnx") == ""
        now = rig.supervisor.switcher.joint_limits
        assert (now.torque.tolist(), now.low[0], now.high[0]) == (torque, -1, 0.8 if limits else 1)
        assert (now.velocity[0], now.tilt) == (9, 0.5)
    rig.run(0.1, position=wobble(0.5))
    rig.supervisor.ask("run")
    rig.run(0.3, position=wobble(0.5))
    assert 20 * (rig.rows("joint_commands")[-1, 0] - 0.5) == pytest.approx([1, 2, 3])


def test_importing_with_a_robot_never_widens_a_limit(tmp_path):
    policy = shutil.copy(WALK, tmp_path / "p.onnx")
    import_policy(policy, policy, changes=["limits.torque=[5,99,5,5,5,5,5,5,5,5,5,5]", "limits.position=[-2,9]"])
    limits, of_model = import_policy(policy, policy, QUADRUPED).spec.limits, read_policy(WALK).spec.limits
    assert limits.torque[:2] == [5, of_model.torque[1]]
    assert limits.position == [(max(low, -2), high) for low, high in of_model.position]


def test_import_replaces_only_its_own_earlier_output(tmp_path):
    source, out = shutil.copy(WALK, tmp_path / "source.onnx"), tmp_path / "out.onnx"
    for kp in (20, 30):
        import_policy(source, out, changes=[f"kp={kp}"])
    import_policy(out, out, changes=["limits.torque=5"])
    for other in (out, small_policy(tmp_path)):
        before = other.read_bytes()
        with pytest.raises(InputError, match="holds another policy, or one that was edited"):
            import_policy(source, other, changes=["kp=30"])
        assert other.read_bytes() == before


def test_a_plot_does_not_take_the_place_of_someones_picture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "walker_check.png").write_bytes(b"\x89PNG a photograph")
    plots = [check(walker(tmp_path), QUADRUPED, seconds=2, sweeps=False, commands=[(0, 0, 0)]).plot for _ in range(2)]
    assert (plots, (tmp_path / "walker_check.png").stat().st_size) == (["walker_check_2.png"] * 2, 17)


def test_importing_again_keeps_a_failure_and_renaming_keeps_the_legs(tmp_path, checked):
    source, out = shutil.copy(WALK, tmp_path / "source.onnx"), tmp_path / "out.onnx"
    import_policy(source, out, changes=["action.scale=-0.25"])
    checked(out)
    import_policy(source, out, changes=["action.scale=-0.25"])
    assert read_policy(out).evidence.simulation.outcome == "fell"
    import_policy(out, out, rename=["front_*=f/*"])
    assert read_policy(out).evidence.simulation.robot.feet[0].chain[0].joint == "f/left_hip"


def test_only_a_placeholder_among_the_torque_limits_gives_way_to_the_models(tmp_path):
    rig = Rig(with_record(walker(tmp_path, limits={"torque": [1e9] + [5] * 11}), QUADRUPED))
    assert rig.supervisor.switcher.joint_limits.torque[:2].tolist() == [read_policy(WALK).spec.limits.torque[0], 5]


def test_a_file_that_would_hold_up_the_control_thread_is_swapped_only_while_passive(tmp_path):
    rig, large = SimRig(start_mode="run"), walker(tmp_path, origin={"assumptions": ["x" * 2**21]})
    rig.run(0.1)
    assert "too large to be loaded while the robot moves" in refusal_of_swap(rig, large)
    rig.supervisor.ask("stop")
    assert refusal_of_swap(rig, large) == ""
