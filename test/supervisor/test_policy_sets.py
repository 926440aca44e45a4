"""Named policies: their file, and the switches between them."""

import re

import numpy as np
import pytest

from support.policies import JOINTS, echo, limited
from support.policy_sets import CLIP_SECONDS, SET, write_set
from support.rigs import Rig, joy, small_policy, twist, wobble
from thrust_rl_ros import write_policy
from thrust_rl_ros.messages.encode import encode_string
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.rotation import from_roll_pitch_yaw

POSITION = wobble([0.1, 0.2, 0.3])
LB, RB, UP, DOWN, RIGHT = 9, 10, 11, 12, 14
ON_ITS_BACK = from_roll_pitch_yaw(2.0, 0, 0)


def started(folder, text=SET, **settings):
    rig = Rig(write_set(folder, text), **{"start_mode": "run", "guards_off": "evidence, imu"} | settings)
    rig.run(0.3, position=POSITION)
    return rig


def policies_over(rig, seconds, **fields):
    """The active policy at each 20 ms."""
    return [rig.run(0.02, **{"position": POSITION} | fields) or rig.policy for _ in range(round(seconds / 0.02))]


def test_inputs_serve_every_policy_and_each_starts_afresh_when_it_is_switched_to(tmp_path, device):
    write_policy(echo(3), limited(default_position=0), tmp_path / "plain.onnx")
    small_policy(tmp_path, name="other.onnx", action={"scale": 2})
    rig = started(tmp_path, "plain: plain.onnx\nother: other.onnx", device=device)
    assert list(rig.inputs) == ["joint_states", "imu/data", "cmd_vel", "emergency_stop", "~/switch"]
    for name, scale, steps in (("other", 2, 24), ("plain", 1, 24), ("plain", 1, 49)):
        assert rig.supervisor.ask(name) == f"{name} runs"
        rig.run(0.5, position=POSITION)
        assert (rig.policy, rig.supervisor.switcher.active.index + 1) == (name, steps)
        assert rig.rows("joint_commands")[-1, 0] == pytest.approx(scale * np.array([0.1, 0.2, 0.3]))
    backend = "CUDA graph" if device == "cuda" else "CPU"
    assert all(backend.lower() in text.lower() for text in rig.status("Policies").values.values())


def test_a_clip_waits_for_a_halt_plays_to_its_end_and_hands_back(tmp_path):
    rig = started(tmp_path)
    rig.run(0.1, position=POSITION, each=lambda: rig.give("cmd_vel", twist(1)))
    assert rig.supervisor.ask("kick", "the tester") == (
        "walk brings the robot to a halt, then kick runs to its end, then walk runs"
    )
    rig.sent.clear()
    seen = policies_over(rig, 3, each=lambda: rig.give("cmd_vel", twist(1)))
    assert (seen.index("kick") / 50, seen.count("kick") / 50) == pytest.approx((1.3, CLIP_SECONDS), abs=0.05)
    of_walk = [step["command"][0] for step in rig.steps if len(step["frame"]) == 12]
    assert (set(of_walk[:60]), of_walk[-1], seen[-1], rig.modes) == ({0}, 1, "walk", [])
    assert rig.events == [
        "the policy is kick (kick.onnx), because the tester asked for kick",
        "the policy is walk (walk.onnx), because kick has ended",
    ]


def test_only_a_stop_leaves_a_clip_and_run_then_starts_the_first_policy(tmp_path):
    rig = started(tmp_path)
    rig.supervisor.ask("kick")
    for seconds in (0.1, 0.4):
        rig.run(seconds, position=POSITION)
        with pytest.raises(InputError, match="kick is under way, and only a stop leaves it"):
            rig.supervisor.ask("walk")
        with pytest.raises(InputError, match="kick is under way"):
            rig.supervisor.begin_swap(tmp_path / "walk.onnx")
    rig.supervisor.ask("stop")
    assert (rig.mode, rig.policy) == ("damping", "kick")
    rig.supervisor.ask("clear")
    assert (rig.supervisor.ask("run"), rig.policy) == ("walk runs", "walk")


def test_lie_waits_for_the_clip_and_then_for_the_walk_to_settle(tmp_path):
    rig = started(tmp_path)
    rig.supervisor.ask("kick")
    rig.run(0.5, position=POSITION)
    assert rig.supervisor.ask("lie").startswith("kick runs to its end, then walk brings the robot to a halt, then it")
    rig.run(CLIP_SECONDS - 0.5 + 0.3 + 0.9, position=POSITION)
    assert (rig.mode, rig.policy) == ("run", "walk")
    rig.run(0.3, position=POSITION)
    assert rig.mode == "lie"


def test_a_policy_without_a_clip_ends_after_its_seconds(tmp_path):
    rig = started(tmp_path, "walk: walk.onnx\nwave: {file: get_up.onnx, seconds: 0.8, then: walk}")
    rig.supervisor.ask("wave")
    assert policies_over(rig, 2).count("wave") / 50 == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("periods", [(0.02, 0.01), (0.01, 0.02), (0.02, 0.014)])
def test_each_policy_keeps_its_own_period_through_the_blend(tmp_path, periods):
    for name, period, scale in zip("ab", periods, (1, 2), strict=True):
        small_policy(tmp_path, name=f"{name}.onnx", control_dt=period, action={"scale": scale})
    rig = started(tmp_path, "a: a.onnx\nb: b.onnx")
    rig.sent.clear()
    rig.supervisor.ask("b")
    rig.run(1, position=POSITION)
    for slot, period in zip(rig.supervisor.switcher.slots.values(), periods, strict=True):
        times = [
            time
            for (time, _), step in zip(rig.sent["~/step"], rig.steps, strict=True)
            if f"policy={slot.digest}" in step
        ]
        assert np.diff(times).mean() == pytest.approx(period, rel=0.03)
    targets = rig.rows("joint_commands")[:, 0, 2]
    assert (rig.policy, targets[-1], rig.supervisor.timing.missed) == ("b", pytest.approx(0.6), 0)
    assert np.abs(np.diff(targets)).max() < 0.035


def test_a_joint_that_a_policy_lacks_is_held_in_the_stand_pose_of_one_that_has_it(tmp_path):
    stand = {"position": [0, 0, 0.7], "kp": 60, "kd": 2}
    write_policy(echo(2), limited(joint_names=["knee", "hip"], default_position=0), tmp_path / "two.onnx")
    small_policy(tmp_path, name="three.onnx", stand=stand, limits={"position": [[-9, 9], [-9, 9], [-1, 1]]})
    rig = Rig(write_set(tmp_path, "two: two.onnx\nthree: three.onnx"), start_mode="run", guards_off="evidence")
    for name, target, kp in (("two", 0.7, 60), ("three", 0.3, 20), ("two", 0.7, 60)):
        rig.run(0.1, position=POSITION, names=JOINTS)
        rig.supervisor.ask(name)
        rig.run(0.5, position=POSITION, names=JOINTS)
        assert rig.rows("joint_commands")[-1, 0] == pytest.approx([0.2, 0.1, target])
        assert rig.rows("joint_gains")[-1, 0].tolist() == [20, 20, kp]
    assert (rig.names, len(rig.steps[-1]["stamp:joint_states"])) == (["knee", "hip", "ankle"], 4)
    rig.run(0.1, position=wobble([0, 0, 1.5]), names=JOINTS)
    assert "joint ankle is beyond its position limit" in rig.status("Safety").message


def test_a_fall_stops_the_robot_and_only_a_request_after_a_clear_gets_it_up(tmp_path):
    rig = started(tmp_path)
    with pytest.raises(InputError, match="get_up is for a robot that has fallen"):
        rig.supervisor.ask("get_up")
    rig.run(1, position=POSITION, orientation=ON_ITS_BACK)
    with pytest.raises(InputError, match="a fault is latched: the tilt"):
        rig.supervisor.ask("get_up")
    rig.supervisor.ask("clear")
    rig.run(1, position=POSITION, orientation=ON_ITS_BACK)
    for request in ("run", "stand", "kick"):
        with pytest.raises(InputError, match=r"the tilt is over the limit.*ask for get_up"):
            rig.supervisor.ask(request)
    assert (rig.mode, rig.supervisor.ask("get_up")) == ("passive", "get_up runs to its end, then walk runs")
    assert set(policies_over(rig, 2, orientation=ON_ITS_BACK)) == {"get_up"}
    assert policies_over(rig, 1).index("walk") / 50 == pytest.approx(0.8, abs=0.05)
    rig.run(0.1, position=POSITION, orientation=ON_ITS_BACK)
    assert rig.modes == ["passive", "run", "damping", "passive", "run", "damping"]


def test_a_get_up_policy_that_does_not_succeed_is_stopped(tmp_path):
    rig = started(tmp_path, SET.replace("when: fallen", "when: fallen, seconds: 1"), start_mode="passive")
    rig.run(0.1, position=POSITION, orientation=ON_ITS_BACK)
    rig.supervisor.ask("get_up")
    rig.run(1.1, position=POSITION, orientation=ON_ITS_BACK)
    assert "fault: get_up did not get the robot up" in rig.status("Safety").message


def test_a_policy_without_a_pass_cannot_take_over_and_nothing_that_leads_to_one_starts(tmp_path):
    rig = started(tmp_path, guards_off="", start_mode="passive")
    with pytest.raises(InputError, match="walk: it has no record of passing"):
        rig.supervisor.ask("kick")
    rig.supervisor.ask("run")
    with pytest.raises(InputError, match="kick: it has no record of passing"):
        rig.supervisor.ask("kick")
    assert "kick: it has no record" in rig.status("Policies").message


def test_a_combination_asks_once_and_two_at_a_time_ask_for_neither(tmp_path):
    rig = started(tmp_path, gamepad=True, start_mode="passive")
    for buttons in ((), (UP,), (RB,), (RB, UP, RIGHT), (RB, UP), (RB,), (RB, UP), (RB, UP), (RB, DOWN)):
        rig.give("joy", joy(LB, *buttons, buttons=15))
        rig.run(0.1, position=POSITION)
    assert [event for event in rig.events if "asks" in event] == [
        "the gamepad's RB+up asks for walk: walk runs",
        "the gamepad's RB+down asks for get_up, which is refused: get_up is for a robot that has fallen, and this one "
        "has not. Ask for another",
    ]


def test_the_topic_takes_only_names_and_a_publisher_that_repeats_itself_asks_once(tmp_path):
    rig = started(tmp_path)
    for text in ("lie", "kik", *["kick"] * 4):
        rig.give("~/switch", encode_string(text))
        rig.run(1, position=POSITION)
    asked = [event.removeprefix("the topic ~/switch asks for ") for event in rig.events if "asks" in event]
    assert (len(asked), rig.mode, rig.policy) == (3, "run", "walk")
    assert asked[1] == "kik, which is refused: no policy has that name. Did you mean 'kick'?"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kick.onnx", "kik.onnx", r"line 2: kick.file: .*kik.onnx: no such file"),
        ("file: kick.onnx", "fiel: kick.onnx", r"line 2: kick.fiel: unknown key 'fiel'. Did you mean 'file'"),
        (
            "right, then: walk",
            "right, then: wlak",
            r"line 2: kick.then: no policy is named 'wlak'. Did you mean 'walk'",
        ),
        ("right, then: walk", "right, then: kick", r"line 2: kick.then: kick > kick would never end"),
        ("right, then: walk", "right, then: get_up", r"line 2: kick.then: get_up is for a fallen robot"),
        ("kick.onnx", "walk.onnx", r"line 2: kick.then: kick has no motion clip, so it never ends"),
        ("RB+right", "RB+rigth", r"line 2: kick.button: 'rigth' is no button. Did you mean 'right'"),
        ("RB+right", "up + r1", r"line 2: kick.button: it cannot be told from RB\+up, which is walk"),
        ("RB+right", "RB+X", r"line 2: kick.button: X is the lie button"),
        ("RB+right", "LB", r"line 2: kick.button: LB is the deadman button"),
        ("fallen, then: walk", "fallen", r"line 3: get_up.when: nothing follows it"),
        ("fallen", "sleepy", r"line 3: get_up.when: Input should be 'fallen'"),
        ("kick:", "stop:", r"line 2: stop: this is the name of a request"),
        ("kick:", "spin kick:", r"line 2: spin kick: name it with"),
        ("kick:", "walk:", r"line 2 repeats the key 'walk'"),
        ("kick:", "version: 2\nkick:", r"line 2: version: version 2 is newer"),
        ("walk.onnx", "wild.onnx", r"line 1: walk.file: its action passes the limit"),
    ],
)
def test_a_bad_set_gets_one_message_with_its_line_and_key(tmp_path, old, new, message):
    small_policy(tmp_path, name="wild.onnx", limits={"action": 0.001})
    with pytest.raises(InputError, match=f"^{re.escape(str(tmp_path))}/set.yaml: {message}"):
        Rig(write_set(tmp_path, SET.replace(old, new)), gamepad=True)


def test_a_set_as_people_type_it(tmp_path):
    text = "\ufeffwalk:\r\n  file: ./walk.onnx\r\n  button: 7\r\n  then:\r\n"
    text += "up: {file: get_up.onnx, when: Fallen, then: walk}"
    entries = started(tmp_path, text).supervisor.policy_set.entries
    assert (entries["walk"].buttons, entries["walk"].then, entries["up"].when) == ({7}, None, "fallen")
