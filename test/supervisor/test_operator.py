"""The command that a policy gets: from the sticks, from named topics, or as a goal. And the hardware stop."""

import numpy as np
import pytest

from support.policies import limited, linear
from support.rigs import Rig, joy, small_policy, twist, wobble
from thrust_rl_ros import Controller, RobotState, write_policy
from thrust_rl_ros.messages.encode import encode_float, encode_pose
from thrust_rl_ros.utils.errors import InputError

DEADMAN = 9
LIMITS = [[-0.5, 1.0], [-0.3, 0.3], [-2.0, 2.0]]
GOAL = {"kind": "pose", "rest": [0.5, 0, 0.3, 0, 1, 0, 0]}
GOAL_LIMITS = [[0.3, 0.7], [-0.2, 0.2], [0.1, 0.5], [-1, 1], [0, 1], [0, 0], [0, 0]]
PRESSED, RELEASED = b"\0\1\0\0\1", b"\0\1\0\0\0"


def commands(rig, seconds, axes=(0,) * 6, cmd_vel=None, held=(DEADMAN,), buttons=15):
    def publish():
        rig.give("joy", joy(*held, buttons=buttons, axes=axes))
        if cmd_vel:
            rig.give("cmd_vel", twist(*cmd_vel))

    rig.sent.clear()
    rig.run(seconds, rate=100, position=wobble(), each=publish)
    return np.array([step["command"] for step in rig.steps])


def driver(folder, **settings):
    rig = Rig(small_policy(folder, command_limits=LIMITS), gamepad=True, start_mode="run", **settings)
    commands(rig, 0.3)
    return rig


def reader(folder, command, limits, values=None):
    term = {"term": "command", "params": {"values": values} if values else {}}
    fields = limited(default_position=0, observation=[term], command=command, command_limits=limits)
    write_policy(linear(np.eye(len(values or limits), 3)), fields, folder / "p.onnx")
    return folder / "p.onnx"


def test_full_travel_is_the_limit_on_that_side_and_is_reached_at_the_acceleration(tmp_path):
    rig = driver(tmp_path)
    up, down = commands(rig, 1, (1, 1, -1, 0, 0, 0)), commands(rig, 2, (-0.55, -1, 0.09, 0, 0, 0))
    assert (up[-1], down[-1]) == (pytest.approx([1, 0.3, -2]), pytest.approx([-0.5, -0.15, 0]))
    assert np.abs(np.diff([*up, *down], axis=0)).max(axis=0) / 0.02 == pytest.approx([1.5, 1.5, 3])


def test_the_sticks_override_cmd_vel_only_while_they_are_pushed(tmp_path):
    rig = driver(tmp_path)
    assert commands(rig, 0.1, cmd_vel=(0.8, 0, 0))[1].tolist() == [0.8, 0, 0]
    taken, given_back = (commands(rig, 1.2, (0, axis, 0, 0, 0, 0), (0.8, 0, 0))[:, 0] for axis in (-1, 0))
    assert (taken[-1], given_back[-1]) == (-0.5, 0.8)
    assert np.abs(np.diff([0.8, *taken, *given_back])).max() == pytest.approx(0.03)


def test_a_released_dead_man_switch_halts_at_once_and_the_way_back_is_ramped(tmp_path):
    rig, forward = driver(tmp_path, deadman_action="halt"), (0, 1, 0, 0, 0, 0)
    commands(rig, 1, forward)
    assert (commands(rig, 0.1, forward, held=()).max(), commands(rig, 0.1, forward).max() < 0.2) == (0, True)


@pytest.mark.parametrize(
    ("axes", "buttons", "remark"),
    [((0, 1, 0, 0, 0, 0), 15, "until they are let go"), ((0, 0, 1, 0, 0, 1, 0, 0), 11, "joy_node's layout")],
)
def test_sticks_that_are_off_centre_from_the_start_or_are_triggers_ask_for_nothing(tmp_path, axes, buttons, remark):
    rig = Rig(small_policy(tmp_path), gamepad=True, start_mode="run")
    commands(rig, 0.1 * (buttons == 11), (0,) * 8, buttons=buttons)
    assert (np.abs(commands(rig, 1, axes, buttons=buttons)).max(), rig.mode) == (0, "run")
    assert remark in rig.status("Input joy").message


def test_an_axis_that_is_not_finite_asks_for_nothing(tmp_path):
    assert commands(driver(tmp_path), 0.5, (np.nan, np.inf, 1e9, 0, 0, 0))[-1].tolist() == [0, 0, 0]


def test_each_named_value_has_its_source_and_returns_to_rest(tmp_path):
    command = {"kind": "values", "names": ["height", "vx", "gait"], "rest": [0.7, 0, 2]}
    rig = Rig(reader(tmp_path, command, [[0.4, 0.8], [-1, 1], [1, 3]]), gamepad=True, start_mode="run")
    commands(rig, 0.3)
    rig.give("command/gait", encode_float(9))
    assert commands(rig, 0.2, cmd_vel=(0.5, 0.2, 0))[-1].tolist() == [0.7, 0.5, 9]
    assert rig.steps[-1]["frame"] == pytest.approx([0.7, 0.5, 3])
    assert commands(rig, 1.5, (0, 0, 0, -1, 0, 0))[-1] == pytest.approx([0.4, 0, 2])


def test_a_goal_is_needed_lasts_for_good_and_one_that_is_unfit_is_not_followed(tmp_path):
    rig = Rig(reader(tmp_path, GOAL, GOAL_LIMITS, ["x", "qw", "qy"]), start_mode="run")
    rig.run(1, position=wobble())
    with pytest.raises(InputError, match="no goal has come"):
        rig.supervisor.ask("run")
    rig.give("goal", encode_pose(0, [0.6, 0.1, 0.2, 0, -1, 0, 0], "base_link"))
    rig.run(3, position=wobble())
    assert (rig.mode, rig.steps[-1]["frame"]) == ("run", pytest.approx([0.6, 0, 1]))
    for pose, frame, message in (
        ([600, 0, 0.2, 0, 1, 0, 0], "", "the goal's x is 600, and the policy takes 0.3 to 0.7"),
        ([0.4, 0, 0.2, 0, 0, 0, 1], "", "the goal's qw is 1"),
        ([0.4, 0, 0.2, 0, 0, 0, 0], "", "no unit quaternion"),
        ([np.nan, 0, 0.2, 0, 1, 0, 0], "", "finite"),
        ([0.4, 0, 0.2, 0, 1, 0, 0], "map", "in the frame 'map', not 'base_link'"),
    ):
        rig.give("goal", encode_pose(0, pose, frame))
        rig.run(0.1, position=wobble())
        assert (rig.mode, rig.steps[-1]["command"][0]) == ("run", 0.6)
        assert message in rig.status("Input goal").message


def test_letting_go_of_the_dead_man_switch_always_stops_a_policy_that_takes_goals(tmp_path):
    rig = Rig(reader(tmp_path, GOAL, GOAL_LIMITS), gamepad=True, deadman_action="halt", start_mode="run")
    rig.give("goal", encode_pose(0, GOAL["rest"]))
    assert [len(commands(rig, 0.2, held=held)) > 0 for held in ((DEADMAN,), ())] == [True, False]


def test_the_controller_takes_a_goal_with_either_sign_of_its_quaternion(tmp_path):
    controller = Controller.load(reader(tmp_path, GOAL, GOAL_LIMITS, ["z", "qx", "qy"]), "cpu")
    assert controller.step(RobotState(), [0.5, 0, 0.2, -0.6, -0.8, 0, 0]).action == pytest.approx([0.2, 0.6, 0.8])


@pytest.mark.parametrize(
    ("command", "limits", "message"),
    [
        ({"kind": "height"}, [[0, 1]], "a height needs `rest`"),
        ({"kind": "height", "rest": 2}, [[0, 1]], "has height outside command_limits"),
        ({"kind": "height", "rest": 0.5}, [[0, None]], "leaves height open"),
        ({"kind": "values"}, [[0, 1]], "needs `names`"),
        ({"kind": "values", "names": ["a b"]}, [[0, 1]], "cannot name a topic"),
        ({"kind": "values", "names": ["vx"], "rest": 0.5}, [[0, 1]], "the robot could not halt"),
        (GOAL | {"rest": [0.5, 0, 0.3, 0, 0, 0, 0]}, GOAL_LIMITS, "must end in a unit quaternion"),
    ],
)
def test_a_bad_command_is_refused(tmp_path, command, limits, message):
    with pytest.raises(InputError, match=message):
        reader(tmp_path, command, limits)


def test_the_hardware_stop_latches_a_fault_that_cannot_be_cleared_while_it_is_pressed(tmp_path):
    rig = Rig(small_policy(tmp_path), start_mode="run")
    rig.run(0.2, position=wobble())
    rig.give("emergency_stop", PRESSED)
    assert rig.events[-1] == "the mode is damping, because the topic emergency_stop asked for stop"
    with pytest.raises(InputError, match="the emergency stop is pressed"):
        rig.supervisor.ask("clear")
    rig.give("emergency_stop", RELEASED)
    rig.run(0.2, position=wobble())
    assert [rig.mode, rig.supervisor.ask("clear") and rig.mode] == ["damping", "passive"]


def test_with_a_timeout_the_hardware_stop_must_be_heard(tmp_path):
    rig = Rig(small_policy(tmp_path), start_mode="run", emergency_stop_timeout=0.2)
    modes = [rig.run(0.3, position=wobble()) or rig.mode]
    rig.give("emergency_stop", RELEASED)
    modes += [rig.run(0.15, position=wobble()) or rig.mode for _ in range(2)]
    assert modes == ["passive", "run", "damping"]


def test_a_reply_leaves_out_a_pose_that_the_robot_has_reached(tmp_path):
    rig = Rig(small_policy(tmp_path, lie={"position": 1, "kp": 9, "kd": 1}))
    rig.run(0.1, position=wobble(1))
    assert rig.supervisor.ask("stand", "one") == "the robot moves to its stand pose"
    rig.run(4, position=wobble())
    assert [rig.supervisor.ask(goal, "one") for goal in ("stand", "run")] == [
        "the robot keeps its pose",
        "the policy runs",
    ]


def test_a_reply_says_what_will_follow_and_each_change_who_asked(tmp_path):
    rig = Rig(small_policy(tmp_path, lie={"position": 1, "kp": 9, "kd": 1}))
    rig.run(0.1, position=wobble(1))
    assert rig.supervisor.ask("run", "one") == "the robot moves to its stand pose, then the policy runs"
    rig.run(2.5, position=wobble())
    assert rig.supervisor.ask("lie", "another") == (
        "the policy brings the robot to a halt, then the robot moves to its stand pose, then it lies down, "
        "then it is passive"
    )
    rig.run(6, position=wobble())
    assert [event for event in rig.events if "asks" not in event] == [
        "the mode is passive, because the node was activated",
        *(f"the mode is {mode}, because one asked for run" for mode in ("stand", "run")),
        *(f"the mode is {mode}, because another asked for lie" for mode in ("stand", "lie", "passive")),
    ]
