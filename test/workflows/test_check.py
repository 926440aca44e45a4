"""The verdict, and the command line. test_check_margins.py has the sweeps."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from support.rigs import walker

pytest.importorskip("mujoco")

from support import MODELS, ROVER
from support.policies import WHEELS, contract, echo, write_rover_policy
from support.published import FOLDER, Case
from support.rigs import LEGS, QUADRUPED, WALK, SimRig
from thrust_rl_ros import write_policy
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.importers.convert import import_policy
from thrust_rl_ros.workflows.check.run import check

FORWARD = [(0.5, 0, 0)]
STRAIGHT_ONLY = [[-1, 1], [0, 0], [0, 0]]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_plot(monkeypatch):
    """Drawing takes longer than a short check."""
    monkeypatch.setattr("thrust_rl_ros.workflows.check.run.draw", lambda *_: b"")


def own_copy(argument):
    """A check writes its record into the policy's file."""
    return Path(shutil.copy(WALK, ".")) if argument == WALK else argument


@pytest.fixture
def quick(no_plot):
    def quick(policy, robot=QUADRUPED, **options):
        return check(own_copy(policy), robot, **{"seconds": 2, "sweeps": False} | options)

    return quick


@pytest.fixture
def run(capfd):
    def run(*arguments):
        return main(["check", *(str(own_copy(each)) for each in arguments)]), *capfd.readouterr()

    return run


def walker_with_memory(folder, is_carried):
    """The shipped network behind one frame: it keeps the two before in a recurrent state, or has lost that."""
    shipped = read_policy(WALK)
    network, size, places, start = shipped.network, 47, [], 0
    for term, width in zip(shipped.spec.observation, (3, 3, 3, 12, 12, 12, 2), strict=True):
        places += [age * size + start + column for age in shipped.spec.history.ages_of(term) for column in range(width)]
        start += width
    graph, constants = network.graph, {"places": np.array(places), "kept": np.arange(2 * size)}
    nodes = [
        helper.make_node("Concat", ["frame", "past"], ["frames"], axis=1),
        helper.make_node("Gather", ["frames", "places"], [graph.input.pop().name], axis=1),
        helper.make_node("Gather", ["frames", "kept"], ["next_past"], axis=1),
        *graph.node,
    ]
    graph.ClearField("node")
    graph.node.extend(nodes)
    frame, past, next_past = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, width])
        for name, width in (("frame", size), ("past", 2 * size), ("next_past", 2 * size))
    )
    graph.input.append(frame)
    if is_carried:
        graph.input.append(past)
        graph.output.append(next_past)
    else:
        constants["past"] = np.zeros((1, 2 * size), np.float32)
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    terms = [term.model_dump() | {"history_length": 1} for term in shipped.spec.observation]
    recurrent = [{"input": "past", "output": "next_past"}] * is_carried
    return walker(folder, network, observation=terms, network={"recurrent": recurrent})


def rover(folder, **changes):
    return write_rover_policy(folder / "rover.onnx", **{"command_limits": STRAIGHT_ONLY} | changes)


def edited(model, folder, old, new):
    text = model.read_text()
    assert old in text
    (folder / "edited.xml").write_text(text.replace(old, new))
    return folder / "edited.xml"


def test_the_shipped_quadruped_passes_at_every_command(run, tmp_path):
    status, text, _ = run(WALK, "--robot", QUADRUPED, "--seconds", 2, "--no-sweeps", "--json")
    result = json.loads(text)
    assert (status, result["passed"], result["warnings"], result["margins"]) == (0, True, [], {})
    assert len(result["runs"]) == 7
    for each in result["runs"]:
        assert each["achieved"] == pytest.approx(each["command"], abs=0.06)
    assert (tmp_path / result["plot"]).read_bytes().startswith(b"\x89PNG")
    assert sorted(os.listdir()) == ["quadruped_walk.onnx", "quadruped_walk_check.png"]


def test_joints_in_the_wrong_order_fail_with_status_1_and_no_sweeps(run, tmp_path):
    level_by_level = [LEGS[3 * leg + part] for part in range(3) for leg in range(4)]
    action = read_policy(WALK).spec.action.model_copy(update={"joints": None})
    policy = walker(tmp_path, joint_names=level_by_level, action=action, limits={}, name="$\\frac{ \x1b[2J")
    status, text, _ = run(policy, "--robot", QUADRUPED, "--command", 0.5, 0, 0, "--plot", "new/p.png")
    assert status == 1
    assert all(
        part in text for part in ("FAILED in 1 of 1", "- Joint order: in the order 'model', every run", "were skipped")
    )
    assert (tmp_path / "new" / "p.png").read_bytes().startswith(b"\x89PNG")


def test_a_reversed_history_fails_even_if_the_robot_walks(quick, tmp_path):
    result = quick(walker(tmp_path, history={"order": "newest_first"}), commands=FORWARD)
    assert (result.runs[0].outcome, result.passed) == ("ok", False)
    assert "history reversed" in result.verdict
    assert "Set history.order to oldest_first" in result.likely_causes[0]


def test_a_fall_that_the_opposite_history_cures_is_put_down_to_it(quick, tmp_path):
    terms = [term.model_dump() for term in read_policy(WALK).spec.observation]
    terms = [term | {"history_length": 1, "ages": list(range(term["history_length"]))} for term in terms]
    result = quick(walker(tmp_path, observation=terms), commands=[(-0.65, 0.55, -1.25)])
    assert result.runs[0].outcome == "fell"
    assert result.likely_causes == [
        "The history looks reversed: with the history reversed, every run passes. "
        "Set history.order to newest_first, and reverse each term's ages."
    ]


def test_a_recurrent_state_that_is_not_carried_fails(quick, tmp_path):
    assert quick(walker_with_memory(tmp_path, is_carried=True), commands=FORWARD).passed
    result = quick(walker_with_memory(tmp_path, is_carried=False))
    assert not result.passed
    assert any("a recurrent state lost in the export" in cause for cause in result.likely_causes)


def test_wheels_driven_by_position_stay_upright_go_nowhere_and_fail(quick, tmp_path):
    result = quick(rover(tmp_path), ROVER)
    assert (result.passed, [each.name for each in result.runs]) == (True, ["stand", "forward", "backward"])
    result = quick(rover(tmp_path, action={"mode": "position"}, kp=20), ROVER)
    assert [each.outcome for each in result.runs] == ["ok", "not_followed", "not_followed"]
    assert "the robot stayed up, but its forward speed was" in result.verdict
    assert result.likely_causes[0].startswith(
        "Wheels driven by position: with its wheels driven by velocity, every run passes. For rear_right"
    )


def test_a_published_policy_that_steps_along_on_stiff_wheels_fails(quick, tmp_path):
    case, changes = Case("rl_sar_go2w_wheeled"), ["action.mode=position", "kp={.*: 20, .*_foot_joint: 5}"]
    import_policy(case.folder / "upstream", tmp_path / "p.onnx", case.robot, changes=changes)
    result = quick(tmp_path / "p.onnx", case.robot, commands=FORWARD, seconds=4)
    assert (result.passed, result.runs[0].held) == (False, True)
    assert result.likely_causes[0].startswith("Wheels driven by position")


@pytest.mark.parametrize(("scale", "passed"), [(-1, False), (0.25, False), (0.5, True), (1.5, True), (1.8, False)])
def test_only_a_plain_miss_of_the_command_fails(quick, tmp_path, scale, passed):
    result = quick(rover(tmp_path, action={"mode": "velocity", "scale": scale}), ROVER, commands=FORWARD)
    assert (result.passed, result.runs[0].achieved[0]) == (passed, pytest.approx(0.5 * scale, abs=0.05))


def test_commands_stay_within_the_limits_and_an_untrained_one_is_pointed_out(quick, tmp_path):
    result = quick(rover(tmp_path, command_limits=[[0, 0.3], [0, 0.2], [0, 0]]), ROVER)
    assert [each.command for each in result.runs] == [[0, 0, 0], [0.3, 0, 0], [0.3, 0.2, 0]]
    assert "From a standstill it ignores the command 'left'" in " ".join(result.notes)
    assert "In 'left', the robot stayed up, but its sideways speed was 0.00 m/s" in result.verdict
    assert "command_limits" in result.likely_causes[0]


def test_a_policy_without_a_command_fails_if_the_robot_ends_on_its_belly(quick, tmp_path):
    for thigh, outcome in ((0.8, "ok"), (1.22, "fell")):
        fields = contract(joint_names=LEGS, default_position=[0, thigh, -2 * thigh] * 4, kp=60, kd=4)
        write_policy(echo(12), fields | {"action": {"scale": 0}}, tmp_path / "p.onnx")
        result = quick(tmp_path / "p.onnx")
        assert result.runs[0].outcome == outcome
    assert "collapsed" in result.verdict


def test_only_a_policy_that_works_from_the_ground_starts_there(quick, tmp_path):
    on_its_side = edited(
        ROVER, tmp_path, '<body name="chassis" pos="0 0 0.1">', '<body name="chassis" pos="0 0 0.32" euler="90 0 0">'
    )
    for tilt, outcome in ((3.0, "ok"), (2.0, "no_start")):
        policy = rover(tmp_path, limits={"tilt": tilt})
        assert quick(policy, on_its_side, commands=[(0, 0, 0)]).runs[0].outcome == outcome


def test_a_fault_fails_with_its_reason_and_each_warning_is_given_once(quick, tmp_path):
    result = quick(rover(tmp_path, limits={"action": 4}), ROVER)
    assert [each.outcome for each in result.runs] == ["ok", "fault", "fault"]
    assert "the supervisor stopped it at 0.0 s: the action of joint rear_right ran away" in result.verdict
    warnings = quick(rover(tmp_path, limits={"torque": 1}), ROVER).warnings
    assert sum("met its torque limit" in each for each in warnings) == 1


def test_a_start_outside_the_limits_fails_with_its_reason(quick, tmp_path):
    result = quick(rover(tmp_path, limits={"position": [1, 2]}), ROVER)
    assert "would not start it: joint rear_right" in result.verdict
    assert result.likely_causes[0].startswith("The start")


def test_an_unstable_simulation_is_a_failed_run(run, tmp_path):
    unlimited = edited(ROVER, tmp_path, ' ctrlrange="-5 5"', "")
    status, text, errors = run(rover(tmp_path, kd=1e6), "--robot", unlimited, "--command", 0.5, 0, 0, "--json")
    assert (status, json.loads(text)["runs"][0]["outcome"], "WARNING" in errors) == (1, "unstable", False)
    assert sorted(os.listdir()) == ["edited.xml", "rover.onnx", "rover_check.png"]


def test_without_a_keyframe_the_robot_starts_in_the_default_pose(quick, tmp_path):
    text = QUADRUPED.read_text()
    bare = edited(QUADRUPED, tmp_path, text[text.index("<keyframe>") : text.index("</mujoco>")], "")
    result = quick(WALK, bare, commands=FORWARD)
    assert (result.passed, "no keyframe" in result.notes[0]) == (True, True)


def test_a_robot_that_starts_lying_is_judged_from_when_it_has_stood_up(quick, tmp_path):
    lying = edited(edited(QUADRUPED, tmp_path, '"home"', '"up"'), tmp_path, '"lie"', '"home"')
    assert quick(WALK, lying, commands=FORWARD).runs[0].achieved[0] == pytest.approx(0.5, abs=0.06)


def test_a_motion_clip_runs_to_its_end(quick, tmp_path):
    rows = {"joint_position": [0] * 4, "joint_velocity": [0] * 4}
    rows |= {"anchor_position": [0, 0, 0], "anchor_orientation": [0, 0, 0, 1]}
    policy = rover(tmp_path, motion={name: [row] * 75 for name, row in rows.items()})
    assert quick(policy, ROVER, commands=FORWARD).runs[0].seconds == 75 * 0.02 + 1


def test_a_fixed_robot_is_told_what_cannot_be_judged(run):
    status, text, _ = run(MODELS / "cart_pole_balance.onnx", "--robot", MODELS / "cart_pole.xml", "--seconds", 2)
    assert (status, "does not show that the policy does its task" in text, "Holds to" in text) == (0, True, False)


def no_joints(folder):
    terms = [{"term": "extra", "params": {"key": "obs", "size": 3}}]
    write_policy(echo(3), {"control_dt": 0.02, "observation": terms}, folder / "p.onnx")
    return folder / "p.onnx", "--robot", ROVER


def height_scan(folder):
    terms = [{"term": "extra", "params": {"key": "heights", "size": 4, "topic": "scan"}}]
    write_policy(echo(4), contract(joint_names=WHEELS, default_position=0, observation=terms), folder / "p.onnx")
    return folder / "p.onnx", "--robot", ROVER


def plot_over_policy(folder):
    return shutil.copy(WALK, folder / "p.png"), "--robot", QUADRUPED, "--plot", "p.png"


BAD_INPUT = {
    "has no joints": no_joints,
    "signal 'heights', which the simulator does not have": height_scan,
    "is no earlier plot of `check`": plot_over_policy,
    "no joint 'front_left_hip'": lambda folder: (WALK, "--robot", ROVER),
    "no IMU": lambda folder: (rover(folder), "--robot", edited(ROVER, folder, "<freejoint/>", "")),
    "no actuator": lambda folder: (rover(folder), "--robot", edited(ROVER, folder, '<motor joint="rear_left"/>', "")),
    "from -0.65 to 1.15": lambda folder: (WALK, "--robot", QUADRUPED, "--command", -2, 0, 0),
    "reads no command": lambda folder: (
        *(MODELS / "cart_pole_balance.onnx", "--robot", MODELS / "cart_pole.xml"),
        *("--command", 0, 0, 0),
    ),
    "2 to 600 seconds": lambda folder: (WALK, "--robot", QUADRUPED, "--seconds", 0.5),
    "ends in .png": lambda folder: (WALK, "--robot", QUADRUPED, "--plot", QUADRUPED),
    "cannot be written": lambda folder: (WALK, "--robot", QUADRUPED, "--plot", QUADRUPED / "p.png"),
    "has statistics already": lambda folder: (walker(folder), "--robot", QUADRUPED, "--store-statistics"),
}


@pytest.mark.parametrize("message", BAD_INPUT)
def test_bad_input_gives_status_2_and_one_line_before_any_run(run, tmp_path, message):
    status, text, errors = run(*BAD_INPUT[message](tmp_path))
    assert (status, text, errors.count("\n")) == (2, "", 1)
    assert message in errors


def test_stored_statistics_are_quiet_in_a_walk_and_fire_on_a_wrong_unit(quick, tmp_path):
    policy, link = walker(tmp_path, statistics=None), tmp_path / "link.onnx"
    policy.chmod(0o640)
    link.symlink_to(policy)
    before = read_policy(policy)
    result = quick(link, commands=FORWARD, store_statistics=True)
    after = read_policy(policy)
    assert (result.policy, result.stored_as) == (before.digest, after.digest)
    assert (after.network.graph, after.reference) == (before.network.graph, before.reference)
    assert after.spec.model_dump() | {"statistics": None} == before.spec.model_dump()
    assert (link.is_symlink(), policy.stat().st_mode & 0o777) == (True, 0o640)

    rig = SimRig(policy, delay=0.02, start_mode="run")
    for command in ((0, 0, 0), (1.1, 0, 0), (-0.4, 0.5, -1.2)):
        rig.run(1, command)
        assert rig.status("Observation").message == "within the training range"
    rig.alter = lambda readings: readings.update(gyro=np.degrees(readings["gyro"]))
    rig.run(0.2, command)
    assert "term 'angular_velocity' is far outside" in rig.status("Observation").message


def test_statistics_are_stored_only_when_asked_and_after_a_pass(quick, tmp_path):
    for scale, store in ((1, False), (-1, True)):
        policy = rover(tmp_path, action={"mode": "velocity", "scale": scale})
        before = policy.read_bytes()
        result = quick(policy, ROVER, commands=FORWARD, store_statistics=store)
        assert (result.stored_as, policy.read_bytes()) == (None, before)


def test_a_file_that_changes_during_the_check_is_left_alone(quick, tmp_path):
    policy = rover(tmp_path, command_limits=[0, 0])
    with pytest.raises(ValueError, match="changed during the check"):
        quick(policy, ROVER, store_statistics=True, on_progress=lambda *_: rover(tmp_path, name="newer"))
    assert read_policy(tmp_path / "rover.onnx").spec.statistics is None


def test_a_count_of_steps_never_leaves_its_stored_range(quick, tmp_path):
    terms = [{"term": "step_count", "scale": 1e-3}, {"term": "projected_gravity"}]
    fields = contract(joint_names=WHEELS, default_position=0, observation=terms, action={"scale": 0.01})
    write_policy(echo(4), fields, tmp_path / "p.onnx")
    result = quick(tmp_path / "p.onnx", ROVER, store_statistics=True)
    assert "reads no command" in result.verdict
    high = read_policy(tmp_path / "p.onnx").spec.statistics.high
    assert (high[0] > 1e4, max(high[1:]) < 1) == (True, True)


@pytest.mark.parametrize("name", sorted(path.parent.name for path in FOLDER.glob("*/case.json")))
def test_published_policies_pass(quick, tmp_path, name):
    case = Case(name)
    import_policy(case.folder / "upstream", tmp_path / "p.onnx", case.robot)
    result = quick(tmp_path / "p.onnx", case.robot, seconds=3)
    assert result.passed, result.verdict
    assert result.runs[0].seconds >= (4.6 if "spinkick" in name else 3)


def test_a_set_is_checked_policy_by_policy_and_named_values_at_their_ends(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_rover_policy(tmp_path / "drive.onnx", command_limits=[[-0.5, 0.5], [0, 0], [0, 0]])
    command = {"kind": "values", "names": ["vx", "height", "lamp"], "rest": [0, 0.2, 0]}
    write_rover_policy(tmp_path / "odd.onnx", command=command, command_limits=[[-0.5, 0.5], [0.1, 0.2], [0, 1]])
    (tmp_path / "set.yaml").write_text("drive: drive.onnx\nodd: odd.onnx")
    assert main(["check", "set.yaml", "--robot", str(ROVER), "--no-sweeps", "--seconds", "2", "--json"]) == 0
    odd = json.loads(capsys.readouterr().out)["policies"]["odd"]
    assert [run["name"] for run in odd["runs"]] == ["stand", "forward", "backward", "least height", "most lamp"]
    assert odd["verdict"].endswith("How it follows height, lamp is not judged.")
    assert main(["inspect", "set.yaml", "--json"]) == 0
    assert [row["check"] for row in json.loads(capsys.readouterr().out)["policies"].values()] == ["passed"] * 2


@pytest.mark.parametrize(("wheel_speed", "drifts"), [(0, False), (2, True)])
def test_a_robot_that_creeps_when_told_to_stand_is_pointed_out(quick, tmp_path, wheel_speed, drifts):
    result = quick(rover(tmp_path, action={"mode": "velocity", "offset": wheel_speed}), ROVER, commands=[(0, 0, 0)])
    assert (result.passed, "it drifts at 0.20 m/s" in " ".join(result.notes)) == (True, drifts)
