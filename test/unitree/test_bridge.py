"""The driver's rules, over real Cyclone DDS in one process, which delivers at once, and in the test's own time."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from support.unitree import message
from thrust_rl_ros.messages.decode import JointSample
from thrust_rl_ros.unitree.model import load_model
from thrust_rl_ros.unitree.wire import wire_of

pytest.importorskip("cyclonedds")
pytest.importorskip("psutil")

from thrust_rl_ros.ros.loopback import robot_domain
from thrust_rl_ros.unitree import network
from thrust_rl_ros.unitree.bridge import Bridge, BridgeSettings
from thrust_rl_ros.unitree.motion_switcher import RELEASE, make_response
from thrust_rl_ros.unitree.report import BridgeReport

LYING, STANDING = [0, 1.3, -2.7] * 4, [0, 0.7, -1.4] * 4


class Bench:
    """A robot whose `fields` a test sets. `sent` has the driver's commands, and `calls` its calls."""

    def __init__(self, monkeypatch, name="go2", has_switcher=True, **settings):
        self.model, self.now, self.published = load_model(name), 100.0, 0
        self._networks = [network.RobotNetwork(self.model.family, "lo", robot_domain())]
        # Further participants share the first one's domain.
        monkeypatch.setattr(network, "Domain", lambda *_: SimpleNamespace(__del__=lambda: None))
        robot, self.settings = self._networks[0], BridgeSettings(**settings)
        self._states, self._own, self._commands = (
            robot.writer("LowState"),
            robot.writer("LowCmd"),
            robot.reader("LowCmd", 16),
        )
        self._switcher = (robot.reader("Request", 16), robot.writer("Response")) if has_switcher else None
        self.controller, self.lets_go, self.answers = "normal" * has_switcher, True, True
        self.is_linked, self.rival, self.targets = True, None, None
        self.fields = {"motor_state__q": LYING, "motor_state__tau_est": 3.0} if self.model.can_lie else {}
        self.sent, self.calls = [], []
        self.bridge = Bridge(self.model, self.join(), self.settings, self._count, lambda: self.now)

    def join(self):
        self._networks.append(network.RobotNetwork(self.model.family, "lo", robot_domain()))
        return self._networks[-1]

    def _count(self, state):
        self.published += 1

    def run(self, seconds, period=0.02):
        for _ in range(round(seconds / period)):
            self.now += period
            for writer in filter(None, (self.rival, self.controller and self._own)):
                writer.write_raw(message(self.model.family, "LowCmd", motor_cmd__kd=77))
            if self.is_linked:
                self._states.write_raw(
                    message(self.model.family, "LowState", **{"tick": round(1e3 * self.now)} | self.fields)
                )
            if self.targets:
                self.bridge.set_targets(self.targets)
            self.status = self.bridge.update()
            self.listen()
        return self.status

    def listen(self):
        wire = wire_of(self.model.family, "LowCmd")
        for sample in self._commands.take():
            assert wire.stated_crc(sample.data) == wire.crc(sample.data)
            if (command := np.frombuffer(sample.data, "<f4")[wire.joints[:, 0]].tolist())[4] != 77:
                self.sent.append(command)
        for request in self._switcher[0].take() if self._switcher else ():
            self.calls.append(request.header.identity.api_id)
            self.controller = "" if self.calls[-1] == RELEASE and self.lets_go else self.controller
            if self.answers:
                self._switcher[1].write(make_response(request, f'{{"name": "{self.controller}"}}'))

    def command(self, position=0.5, kp=20.0):
        names = (self.model.motors[0].joint,)
        self.bridge.set_gains(JointSample(0, names, np.array([kp]), np.array([0.5]), np.zeros(0)))
        self.targets = JointSample(0, names, np.array([position]), np.zeros(1), np.zeros(1))

    def take_over(self):
        assert self.run(1.5)[0] == "idle"
        self.bridge.request()
        assert self.run(1.6) == ("ready", "")
        self.command()
        self.run(0.1)
        assert self.sent[-1] == [0.5, 0, 0, 20, 0.5]

    def close(self):
        for each in reversed(self._networks):
            each.close()


@pytest.fixture
def bench(monkeypatch):
    made = []
    yield lambda *arguments, **settings: made.append(Bench(monkeypatch, *arguments, **settings)) or made[-1]
    made[0].close()


def test_nothing_is_released_or_commanded_without_a_request(bench):
    robot = bench()
    robot.command()
    assert robot.run(3) == ("idle", "")
    assert (robot.sent, RELEASE in robot.calls, robot.published) == ([], False, 150)


def test_a_request_releases_the_controller_and_commands_follow_only_when_it_is_silent(bench):
    robot = bench()
    robot.run(1.5)
    robot.command()
    robot.bridge.request()
    while robot.controller:
        assert robot.run(0.02) == ("taking over", "")
    assert (robot.run(0.4), robot.sent) == (("taking over", ""), [])
    assert robot.run(0.5) == ("ready", "")
    assert (robot.sent[0][2:], robot.sent[-1], robot.calls.count(RELEASE)) == ([0, 0, 3], [0.5, 0, 0, 20, 0.5], 1)


@pytest.mark.parametrize(
    ("name", "fields", "reason"),
    [
        ("go2", {"motor_state__q": STANDING}, "would fall. Lay it down"),
        ("go2", {"motor_state__q": [0, 1.1, -2.3] * 4}, "would fall"),
        ("go2", {"motor_state__dq": 2.0}, "would fall"),
        ("g1", {"motor_state__tau_est": [0, 0, 0, 12]}, "Hang it in its harness"),
        ("go2", {"bms_state__soc": 19}, "battery is under 20%"),
        ("go2", {"motor_state__temperature": [20, 85]}, "FR_thigh_joint is too hot"),
        ("g1", {"motor_state__temperature": [80, 119, 30, 120]}, "of left_hip_roll_joint is too hot"),
        ("g1", {"motor_state__motorstate": [0, 0, 4]}, "left_hip_yaw_joint reports a fault"),
    ],
)
def test_a_robot_that_is_not_fit_keeps_its_controller(bench, name, fields, reason):
    robot = bench(name)
    robot.fields |= fields
    robot.run(1.5)
    robot.bridge.request()
    state, found = robot.run(2)
    assert (state, reason in found, robot.sent, RELEASE in robot.calls) == ("blocked", True, [], False)


@pytest.mark.parametrize("controller", ["normal", ""])
def test_it_refuses_while_another_program_sends_commands(bench, controller):
    robot = bench()
    robot.controller, robot.rival = controller, robot.join().writer("LowCmd")
    robot.run(1.5)
    robot.bridge.request()
    assert "another program sends commands" in robot.run(2)[1]
    assert (robot.sent, RELEASE in robot.calls) == ([], False)
    robot.rival = None
    robot.take_over()


def test_a_lone_sender_on_this_computer_is_not_taken_for_the_makers_controller(bench):
    robot = bench()
    robot._own, robot.rival = None, robot.join().writer("LowCmd")
    assert "another program sends commands" in robot.run(1.5)[1]


def test_a_controller_that_stays_or_does_not_answer_is_never_fought(bench):
    robot = bench()
    robot.lets_go = False
    robot.run(1.5)
    robot.bridge.request()
    assert robot.run(8.2) == ("blocked", "Unitree's controller did not let go. See docs/unitree.md")
    robot.answers, robot._own = False, None
    assert "does not say whether" in robot.run(3)[1]
    assert robot.sent == []


@pytest.mark.parametrize("name", ["go2", "g1"])
def test_a_simulator_without_a_motion_switcher_is_taken_over(bench, name):
    bench(name, has_switcher=False).take_over()


def test_a_dry_run_has_no_writer_at_all(bench):
    robot = bench(dry_run=True)
    robot.command()
    robot.run(1.5)
    robot.bridge.request()
    assert "dry run" in robot.run(1)[1]
    assert (robot.sent, robot.calls, robot._switcher[0].is_matched, robot.published) == ([], [], False, 125)


CAUSES = {
    "no command came": lambda robot: setattr(robot, "targets", None),
    "not finite": lambda robot: robot.command(math.nan),
    "negative": lambda robot: robot.command(kp=-1),
    "too hot": lambda robot: robot.fields.update(motor_state__temperature=90),
    "battery is empty": lambda robot: robot.fields.update(bms_state__soc=4),
    "another program": lambda robot: setattr(robot, "rival", robot.join().writer("LowCmd")),
    "link is lost": lambda robot: setattr(robot, "is_linked", False),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_it_damps_says_why_and_does_not_resume_until_it_is_asked(bench, cause):
    robot = bench()
    robot.take_over()
    fields = dict(robot.fields)
    CAUSES[cause](robot)
    state, reason = robot.run(0.28 if cause == "no command came" else 0.12)
    assert (state, cause in reason, robot.sent[-1][2:]) == ("blocked", True, [0, 0, 3])
    robot.fields, robot.rival, robot.is_linked = fields, None, True
    robot.command()
    robot.sent.clear()
    robot.run(3)
    assert {tuple(command[2:]) for command in robot.sent} <= {(0, 0, 3)}
    robot.take_over()


@pytest.mark.parametrize(("controller", "sent"), [("", {(0, 0, 3)}), ("normal", set())])
def test_a_robot_that_comes_back_is_damped_unless_it_has_its_own_controller_again(bench, controller, sent):
    robot = bench()
    robot.take_over()
    robot.is_linked = False
    robot.run(5)
    robot.is_linked, robot.controller, robot.sent = True, controller, []
    robot.run(3)
    assert {tuple(command[2:]) for command in robot.sent} == sent


def test_a_robot_that_stands_on_another_programs_last_command_is_not_dropped(bench):
    robot = bench()
    robot.controller, robot.fields["motor_state__q"] = "", STANDING
    robot.run(1.5)
    robot.bridge.request()
    assert (robot.run(1)[0], robot.sent) == ("blocked", [])


def test_a_request_that_is_taken_back_releases_nothing(bench):
    robot = bench()
    assert robot.run(0.5)[0] == "starting"
    robot.run(1)
    robot.bridge.request()
    robot.bridge.cancel()
    assert (robot.run(2), RELEASE in robot.calls) == (("idle", ""), False)


def test_the_last_command_is_damping(bench):
    robot = bench()
    robot.take_over()
    robot._networks.pop()
    robot.sent.clear()
    robot.bridge.close()
    robot.listen()
    assert [command[2:] for command in robot.sent] == [[0, 0, 3]] * 11


def test_fast_states_are_thinned_and_the_command_is_repeated_with_each(bench):
    robot = bench()
    robot.take_over()
    robot.targets, robot.published, robot.sent = None, 0, []
    robot.run(0.2, period=0.001)
    assert (robot.published, robot.sent) == (100, [[0.5, 0, 0, 20, 0.5]] * 100)


def test_a_low_battery_and_a_warm_motor_warn_but_do_not_drop_the_robot(bench):
    robot = bench()
    robot.take_over()
    robot.fields |= {"bms_state__soc": 12, "motor_state__temperature": [78, 251]}
    assert robot.run(1) == ("ready", "")
    statuses = {each.name: each for each in BridgeReport(robot.bridge, robot.settings).statuses(*robot.status)}
    assert statuses["Motors"].message.startswith("the motor of FR_hip_joint is nearly too hot")
    assert (statuses["Motors"].values["FR_thigh_joint_celsius"], statuses["Battery"].level) == (-5, 1)
