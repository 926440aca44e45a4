"""Buttons, and the dead-man switch."""

import pytest

from support.rigs import Rig, joy, small_policy, twist, wobble
from thrust_rl_ros.utils.errors import InputError

RUN, STOP, LIE, STAND, CLEAR, DEADMAN = 0, 1, 2, 3, 4, 9


class Player(Rig):
    def __init__(self, folder, **settings):
        super().__init__(small_policy(folder), gamepad=True, settle_seconds=0, pose_seconds=0.3, **settings)

    def hold(self, *buttons, seconds=0.1, size=11):
        for _ in range(round(seconds / 0.05)):
            self.give("joy", joy(*buttons, buttons=size))
            self.give("cmd_vel", twist(1))
            self.run(0.05, position=wobble())
        return self.mode


def test_each_button_does_its_job_once_for_each_press(tmp_path):
    rig = Player(tmp_path)
    presses = [(), (STAND,), (RUN,), (), (STOP,), (RUN,), (RUN, CLEAR), (RUN,), (), (RUN,), (LIE,), ()]
    assert [rig.hold(DEADMAN, *buttons, seconds=0.25) for buttons in presses] == [
        *("passive", "stand", "run", "run", "damping", "damping", "passive", "passive", "passive", "run", "lie"),
        "passive",
    ]


def test_the_buttons_can_be_chosen_and_the_dead_man_switch_left_out(tmp_path):
    rig = Player(tmp_path, button_run=7, button_deadman=-1)
    assert [rig.hold(*buttons) for buttons in ((), (RUN,), (7,))] == ["passive", "passive", "run"]
    rig.run(1, position=wobble())
    assert (rig.mode, "no valid message" in rig.status("Input joy").message) == ("run", True)


def test_a_button_that_is_down_when_the_gamepad_appears_starts_nothing(tmp_path):
    rig = Player(tmp_path)
    for _ in range(2):
        assert rig.hold(DEADMAN, RUN) == "passive"
        rig.hold()
        rig.run(1, position=wobble())


def test_without_the_dead_man_switch_nothing_starts_and_its_release_stops_at_once(tmp_path):
    rig = Player(tmp_path)
    assert [rig.hold(), rig.hold(RUN)] == ["passive"] * 2
    with pytest.raises(InputError, match=r"the dead-man switch is released\. Hold button 9"):
        rig.supervisor.ask("run")
    assert [rig.hold(DEADMAN), rig.hold(DEADMAN, RUN)] == ["passive", "run"]
    rig.give("joy", joy())
    assert (rig.mode, rig.hold(DEADMAN)) == ("damping", "damping")


def test_a_gamepad_that_falls_silent_counts_as_released(tmp_path):
    rig = Player(tmp_path, start_mode="run")
    rig.hold(DEADMAN)
    rig.run(0.44, position=wobble())
    assert rig.mode == "run"
    rig.run(0.03, position=wobble())
    assert "joy: no message for over 0.5 s" in rig.status("Safety").message


def test_a_release_may_instead_zero_the_command(tmp_path):
    rig, seen = Player(tmp_path, start_mode="run", deadman_action="halt"), []
    for buttons in ((DEADMAN,), (), (DEADMAN,)):
        seen.append((rig.hold(*buttons), rig.steps[-1]["command"][0]))
    assert seen == [("run", 1), ("run", 0), ("run", 1)]


def test_nothing_starts_without_a_stop_button_that_works_and_is_up(tmp_path):
    rig = Player(tmp_path, start_mode="run", deadman_action="halt")
    assert rig.hold(size=8) == "passive"
    assert "it has no button 9. Set button_deadman" in rig.status("Safety").message
    assert [rig.hold(), rig.hold(STOP, size=8), rig.hold(STOP, CLEAR)] == ["run", "damping", "damping"]
    rig.supervisor.ask("clear")
    with pytest.raises(InputError, match="the stop button is held"):
        rig.supervisor.ask("run")
