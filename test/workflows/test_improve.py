"""`improve` and `compare` from end to end, on a short recording of a flawed quadruped and with little effort."""

import io
import json
import re
import shutil
from contextlib import redirect_stdout

import numpy as np
import pytest

pytest.importorskip("mujoco.batch")

from support import MODELS
from support.recordings import rewritten
from support.rigs import QUADRUPED, WALK
from thrust_rl_ros.bench.loop.scoring import score
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.contract.limits import JointLimits
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.messages.encode import ImuEncoder
from thrust_rl_ros.sim.flaws import draw_flaws
from thrust_rl_ros.sim.model import load_robot
from thrust_rl_ros.workflows.improve import run
from thrust_rl_ros.workflows.improve.stand_in import walkable_flaws

LITTLE, SEED, HOSTILE = run.Effort(clips=24, robots=12, updates=0), 1, "<img src=x>$a&.onnx"


def thrust_rl(*arguments):
    with redirect_stdout(io.StringIO()) as printed:
        status = main([*map(str, arguments), "--json"])
    return status, json.loads(printed.getvalue() or "null")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("improve")


@pytest.fixture(scope="module")
def bag(folder):
    """As another recorder has it: no step records, no modes and no odometry."""
    status, shown = thrust_rl("demo", "--flaws", SEED, "--seconds", 45, "--no-odometry", "--record", folder / "whole")
    assert (status, shown["falls"]) == (0, 0)
    ours = ["/policy/step", "/policy/mode", "/policy/events", "/diagnostics"]
    return rewritten(folder / "whole" / "whole_0.mcap", folder / "walk.mcap", ours)


@pytest.fixture(scope="module")
def improved(folder, bag):
    """The first run is stopped, and the second may not calibrate again."""
    policy, out = shutil.copy(WALK, folder / HOSTILE), folder / "better.onnx"

    def interrupt(share, stage):
        if stage == "compensating":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run.improve(policy, [bag], QUADRUPED, out, effort=LITTLE, on_progress=interrupt)
    assert (out.exists(), (folder / "better_progress.json").exists()) == (False, True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "QUICK", LITTLE)
        patch.delattr(run, "identify")
        return thrust_rl("improve", policy, bag, "--robot", QUADRUPED, "-o", out, "--quick")


def test_a_recording_halves_the_error_on_the_robot_itself(improved, folder):
    status, shown = improved
    assert (status, shown["better"], "went on from where" in shown["notes"][-1]) == (0, True, True)
    assert not (folder / "better_progress.json").exists()
    scores = score([WALK, folder / "better.onnx"], QUADRUPED, walkable_flaws(WALK, QUADRUPED, SEED, False), False, 6)
    assert (scores["after"]["planar_error"] < scores["before"]["planar_error"] / 2, scores["after"]["falls"]) == (
        True,
        0,
    )

    # The limits are the old ones, and the file has passed on the fitted model.
    old, new = read_policy(WALK), read_policy(folder / "better.onnx")
    limits = [JointLimits(each.spec, old.spec.joint_names, simulation=each.evidence.simulation) for each in (old, new)]
    assert (new.spec.command_limits, limits[1].stated) == (old.spec.command_limits, limits[0].stated)
    assert (limits[1].stand.tolist(), limits[1].damping.tolist()) == (
        limits[0].stand.tolist(),
        limits[0].damping.tolist(),
    )
    assert (new.evidence.simulation.model, new.evidence.simulation.outcome) == ("better_fitted.xml", "passed")

    assert (new.spec.kp > 1.1 * old.spec.kp).all()

    # The flaws are named, and the fitted model has them.
    robot = load_robot(QUADRUPED)
    strength = draw_flaws(robot, SEED).strength
    weakest = robot.joint_names[3 * strength.reshape(4, 3).mean(axis=1).argmin()].removesuffix("_hip").replace("_", " ")
    assert any(
        re.fullmatch(f"The {weakest} leg is (1[5-9]|2[0-5])% weaker than the rest.", line) for line in shown["findings"]
    )
    fitted = load_robot(folder / "better_fitted.xml").motor_strength
    assert fitted / fitted.mean() == pytest.approx(strength / strength.mean(), abs=0.07)

    # The report needs no network, and a file's name stays text in it.
    page = (folder / "better.html").read_text()
    assert (HOSTILE in page, "&lt;img src=x&gt;$a&amp;.onnx" in page, shown["verdict"] in page) == (False, True, True)
    assert not re.search('https?:|src="(?!data:)', page)
    before, after = json.loads(re.search("const walks = (.*);", page)[1])
    assert before["frames"][-1] != after["frames"][-1]
    for frame in after["frames"]:
        assert frame["points"][0][:2] == pytest.approx(frame["goal"], abs=0.5)
    assert max(frame["goal"][0] for frame in after["frames"]) > 2

    # `compare` agrees in simulation.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("thrust_rl_ros.workflows.improve.compare._ROBOTS", 10)
        status, compared = thrust_rl("compare", WALK, folder / "better.onnx", "--robot", folder / "better_fitted.xml")
    assert (status, compared["after"]["push_margin"] > 0.5, compared["after"]["delay_margin"] > 0.02) == (0, True, True)


def test_a_model_that_does_not_reproduce_the_recording_claims_no_gain(bag, tmp_path, monkeypatch):
    """The robot was asked for twice as much as the recording says."""

    def halved(topic, count, data):
        return data[:4] + (np.frombuffer(data[4:], "<f8") / 2).tobytes() if topic.endswith("/cmd_vel") else data

    monkeypatch.setattr(run, "QUICK", run.Effort(clips=12, robots=8, updates=0))
    wrong = rewritten(bag, tmp_path / "wrong.mcap", ["/recorded/joint_gains"], halved)
    status, shown = thrust_rl("improve", WALK, wrong, "--robot", QUADRUPED, "-o", tmp_path / "new.onnx", "--quick")
    assert (status, shown["policy"], shown["verdict"].startswith("NO gain is claimed")) == (1, None, True)
    assert ("Record ten minutes" in shown["advice"], "kp and kd stay as they are" in shown["notes"][-1]) == (True, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.html", "new_fitted.xml", "wrong.mcap"]


def test_two_recordings_are_compared_by_their_legs(bag, folder, capfd):
    status, shown = thrust_rl("compare", bag, folder / "whole", "--robot", QUADRUPED)
    assert (status, shown["before"]["holds"] > 10, "no clear gain" in shown["verdict"]) == (1, True, True)
    assert shown["before"]["planar_error"] == pytest.approx(shown["after"]["planar_error"], abs=0.005)
    assert (thrust_rl("compare", bag, bag)[0], "no odometry. Give --robot" in capfd.readouterr().err) == (2, True)
    assert thrust_rl("inspect", bag, "--policy", WALK)[1]["training"]["methods"][0] == "`thrust-rl improve`"


def test_bad_input_gets_one_message_and_spoils_nothing(bag, tmp_path, capfd):
    short = rewritten(bag, tmp_path / "short.mcap", change=lambda topic, count, data: data if count < 400 else None)
    blank = ImuEncoder("imu")(0, 0, 0, 0)
    blind = rewritten(
        short, tmp_path / "blind.mcap", change=lambda topic, _, data: data[:12] + blank[12:] if "imu" in topic else data
    )
    for name in ("taken.onnx", "page.html", "model_fitted.xml", "notes_progress.json"):
        (tmp_path / name).write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for inputs, out, message in [
        ((WALK, bag), "taken.onnx", "taken.onnx exists"),
        ((WALK, bag), "page.onnx", "page.html exists"),
        ((WALK, bag), "model.onnx", "model_fitted.xml exists"),
        ((WALK, bag), "notes.onnx", "is no progress of `improve`"),
        ((WALK, bag), "new.xml", "ends in .onnx"),
        ((WALK, bag, bag), "new.onnx", "given twice"),
        ((WALK, "max_gap=1"), "new.onnx", "no recording was given"),
        ((WALK, tmp_path / "absent"), "new.onnx", "absent"),
        ((WALK, short), "new.onnx", "hold each command for three seconds"),
        ((WALK, blind), "new.onnx", "orientation is all zeros"),
    ]:
        assert thrust_rl("improve", *inputs, "--robot", QUADRUPED, "-o", tmp_path / out, "--quick")[0] == 2
        assert message in capfd.readouterr().err
    cart = [MODELS / "cart_pole_balance.onnx", bag, "--robot", MODELS / "cart_pole.xml", "-o", tmp_path / "new.onnx"]
    assert (thrust_rl("improve", *cart)[0], "no tracking error" in capfd.readouterr().err) == (2, True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_demo_scales_its_flaws_and_replaces_no_recording(tmp_path, capfd):
    command = ["demo", "--flaws", 3, "--flaw-size", 0.5, "--seconds", 0.1, "--record", tmp_path / "walk.mcap"]
    assert thrust_rl(*command)[1]["flaw_size"] == 0.5
    assert (thrust_rl(*command)[0], "walk.mcap exists" in capfd.readouterr().err) == (2, True)
