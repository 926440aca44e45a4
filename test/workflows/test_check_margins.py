"""The sweeps, and that each condition really acts on the physics."""

import math

import numpy as np
import pytest

pytest.importorskip("mujoco")

from support import ROVER
from support.policies import write_rover_policy
from support.rigs import QUADRUPED, WALK
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.sim.robot import Noise
from thrust_rl_ros.workflows.check.conditions import Conditions, Push, robot_under
from thrust_rl_ros.workflows.check.result import TrialResult
from thrust_rl_ros.workflows.check.subject import load_subject
from thrust_rl_ros.workflows.check.sweeps import find_margin, plan_sweeps
from thrust_rl_ros.workflows.check.trial import try_once

FORWARD = np.array([1.0, 0, 0])
FLOOR = '<geom name="floor" type="plane" size="0 0 1" {}/>'


def rover(folder, *edits):
    text = ROVER.read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    (folder / "rover.xml").write_text(text)
    return load_subject(write_rover_policy(folder / "rover.onnx"), folder / "rover.xml")


def speeds(subject, seconds=0.5, **conditions):
    return try_once(subject, "", FORWARD, seconds, Conditions(**conditions)).motion[:, 0]


def sweep_of(subject, name, seed=0, friction=1.0):
    return next(sweep for sweep in plan_sweeps(subject.robot, friction, 6, seed) if sweep.name == name)


WHEEL_NAMES = [(f'"{name}"/><geom/>', f'"{name}"/><geom name="{name}"/>') for name in ("front_left", "front_right")]
PAIRS = "".join(f'<pair geom1="floor" geom2="{name}" friction="0.7 0.7"/>' for name in ("front_left", "front_right"))
GROUNDS = {
    "a rough floor": [
        ("<worldbody>", "<worldbody>" + FLOOR.format('friction="0.7"')),
        ('mass="0.5"', 'mass="0.5" friction="0.1"'),
    ],
    "wheels with priority": [('mass="0.5"', 'mass="0.5" priority="1" friction="0.7"')],
    "explicit pairs": [
        ("<worldbody>", f"<contact>{PAIRS}</contact><worldbody>" + FLOOR.format('condim="1"')),
        ('mass="0.5"', 'mass="0.5" condim="1"'),
        *WHEEL_NAMES,
    ],
}


@pytest.mark.parametrize("ground", GROUNDS)
def test_friction_bounds_the_acceleration_however_the_model_gives_it(tmp_path, ground):
    subject = rover(tmp_path, *GROUNDS[ground])
    assert 0.02 < speeds(subject, friction=0.05)[-1] < 0.05 * 9.81 * 0.5
    nominal = try_once(subject, "", FORWARD, 0.5, Conditions())
    assert (nominal.motion[-1, 0] > 0.7, nominal.friction) == (True, pytest.approx(0.7))
    assert sweep_of(subject, "friction", friction=nominal.friction).values[0] == 0.6


def test_a_payload_has_weight_and_inertia_even_on_a_base_without_mass(tmp_path):
    box = '<geom type="box" size="0.25 0.1 0.03" mass="4"/>'
    subject = rover(tmp_path, (box, f'<body name="box">{box}</body>'))
    own, loaded = subject.robot.model, robot_under(Conditions(payload=8), subject).model
    assert (own.body_subtreemass[0], loaded.body_subtreemass[0]) == (pytest.approx(6), pytest.approx(14))
    assert loaded.body("box").inertia == pytest.approx(3 * own.body("box").inertia)
    assert loaded.dof_invweight0[0] < 0.6 * own.dof_invweight0[0]
    assert speeds(subject, 0.2, payload=200)[-1] < 0.7 * speeds(subject, 0.2)[-1]


def test_delay_adds_to_that_of_a_calibrated_model(tmp_path):
    custom = '<custom><numeric name="thrust_rl_ros/delay" data="0.04"/></custom><worldbody>'
    plain, calibrated = rover(tmp_path), rover(tmp_path, ("<worldbody>", custom))
    starts = [(speeds(subject, delay=delay) > 0.2).argmax() for subject, delay in ((plain, 0), (calibrated, 0.06))]
    assert starts[1] - starts[0] == 5
    assert "the model's own 40 ms" in sweep_of(calibrated, "delay").basis


def test_a_push_changes_the_velocity_from_the_robots_own_side(tmp_path):
    subject = rover(tmp_path, ('name="chassis"', 'name="chassis" euler="0 0 70"'))
    conditions = Conditions(friction=0.01, pushes=(Push(0.2, 1.5, math.pi / 2),))
    motion = try_once(subject, "", np.zeros(3), 0.3, conditions).motion
    assert motion[[8, 11], :2] == pytest.approx(np.array([[0, 0], [0, 1.5]]), abs=0.03)
    pushes = [push for conditions in sweep_of(subject, "push").conditions(1.0) for push in conditions.pushes]
    assert sorted(round(math.degrees(push.angle)) % 360 for push in pushes) == [0, 90, 180, 270]


def test_noise_and_pushes_follow_the_seed():
    subject = load_subject(WALK, QUADRUPED)
    noisy = [sweep_of(subject, "noise", seed).conditions(2.0)[0] for seed in (0, 1, 0)]
    first, other, again = (try_once(subject, "", FORWARD, 0.3, conditions).motion for conditions in noisy)
    assert ((first == again).all(), (first == other).all()) == (True, False)
    first, other, again = (sweep_of(subject, "push", seed).conditions(1.0) for seed in (0, 1, 0))
    assert first == again != other


def test_a_guard_that_noise_trips_is_no_fall(tmp_path):
    run = try_once(rover(tmp_path), "", FORWARD, 2, Conditions(noise=Noise(orientation=0.35))).run
    assert (run.outcome, run.largest_tilt < 0.1, "tilt" in run.reason) == ("fault", True, True)


def test_a_sweep_stops_at_the_first_value_at_which_any_run_fails(tmp_path):
    def attempt(conditions):
        factor = conditions.noise.orientation / 0.01
        outcome = "fell" if factor > 5 and conditions.seed == 1 else "not_followed" if factor > 2.5 else "ok"
        return TrialResult("", None, None, 6, 0.1, outcome, outcome)

    margin = find_margin(sweep_of(rover(tmp_path), "noise"), attempt, lambda place: None)
    assert (margin.lost_command, margin.held, margin.failed, margin.reason) == (3, 4, 6, "fell")
    assert [level.value for level in margin.levels] == [1, 2, 3, 4, 6]


def test_the_quadruped_has_margins_and_its_falls_in_the_sweeps_do_not_fail_it(tmp_path, capfd, monkeypatch):
    ladders = {"_DELAYS": (0.01,), "_FRICTIONS": (0.02,), "_SHARES_OF_MASS": (0.25, 5)}
    for name, values in (ladders | {"_NOISE_FACTORS": (100,), "_PUSH_SPEEDS": (0.25, 8)}).items():
        monkeypatch.setattr(f"thrust_rl_ros.workflows.check.sweeps.{name}", values)
    options = [
        "--seconds",
        "2",
        "--command",
        "0",
        "0",
        "0",
        "--command",
        "0.5",
        "0",
        "0",
        "--plot",
        f"{tmp_path}/p.png",
    ]
    monkeypatch.setattr("thrust_rl_ros.cli.common._SECONDS_BETWEEN_LINES", 0)
    assert main(["check", str(WALK), "--robot", str(QUADRUPED), *options]) == 0
    text, progress = capfd.readouterr()
    for line in (
        "in runs of 2 s like 'command 2' (seed 0)",
        "Holds to at least 10 ms of delay",
        "It first lost the command at 0.02.",
        "Holds to 3 kg of payload. At 60 kg, it fell",
        "Holds to 0 x the sensor noise. At 100 x, ",
        "Holds to pushes of 0.25 m/s. At 8 m/s, ",
    ):
        assert line in text
    assert "Checking: the margin of payload, at 60 kg (50%)\n" in progress
