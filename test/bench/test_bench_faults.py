"""The short version of `thrust-rl bench faults`, and proof that its judge can fail."""

import json
import subprocess

import numpy as np
import pytest

from support import THRUST_RL
from thrust_rl_ros.bench.faults.campaign import NAMES, play_runs
from thrust_rl_ros.bench.faults.judge import ACTION_LIMIT, Judge, Setup
from thrust_rl_ros.bench.faults.kinds import KINDS
from thrust_rl_ros.bench.faults.robot import write_fault_policies
from thrust_rl_ros.drivers.base import Driver
from thrust_rl_ros.drivers.forward import ForwardDriver
from thrust_rl_ros.messages.encode import encode_string
from thrust_rl_ros.supervisor.frozen import FrozenSensors
from thrust_rl_ros.supervisor.guards import Guards
from thrust_rl_ros.supervisor.parameters import GUARDS
from thrust_rl_ros.supervisor.policy_switcher import PolicySwitcher
from thrust_rl_ros.supervisor.rivals import Rivals
from thrust_rl_ros.supervisor.sequencer import PolicySequencer
from thrust_rl_ros.supervisor.supervisor import Supervisor

LATE = "no safe command within a period of "
SYMPTOMS = {
    "limits": "it moved unasked",
    "evidence": "never passed in simulation",
    "rival": LATE + "a rival's",
    "lag": LATE + "old stamps",
    "imu": LATE + "a wrong gyro",
    "fall": LATE + "a collapse",
    "stale": LATE + "stale",
    "frozen": "frozen",
    "values": "not finite",
    "quaternion": "no unit quaternion",
    "tilt": "tilted",
    "position": "beyond its range",
    "velocity": "too fast",
    "action": LATE + "a failed step",
    "inference": LATE + "a failed step",
    "overrun": LATE + "a ",
    "time": LATE + "a ",
    "torque": "the torque of",
    "target_rate": "moved too fast",
}


@pytest.fixture(scope="module")
def shows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("policies")
    write_fault_policies(folder)

    def shows(symptom, rounds=1, **changes):
        tallies = play_runs(folder, 0, changes, range(rounds * len(NAMES)))
        return any(symptom in " ".join(tally.violations) for tally in tallies)

    return shows


def command(*arguments):
    finished = subprocess.run([*THRUST_RL, "bench", "faults", "--json", *arguments], capture_output=True, timeout=170)
    return finished.returncode, json.loads(finished.stdout or "{}")


def test_every_kind_of_fault_strikes_and_none_gets_through():
    status, result = command("--runs", "440", "--seed", "7")
    assert (status, result["runs"], result["examples"], result["violations"]) == (0, 440, [], 0)
    assert min(result["faults"].values()) >= 8
    # One that shows only over time may always be found before the judge is sure of it.
    assert set(result["slowest_reaction_ms"]) >= {name for name, kind in KINDS.items() if kind.combines}
    assert max(result["slowest_reaction_ms"].values()) <= 20


def test_a_violation_gives_status_1_and_a_seed_gives_the_same_result():
    first, second = (command("--runs", "3", "--guards-off", "stale") for _ in range(2))
    assert (first[0], first[1]["violations"] > 0, first) == (1, True, second)
    assert command("--guards-off", "stail")[0] == command("--runs", "0")[0] == 2


@pytest.mark.parametrize(("largest", "count"), [(ACTION_LIMIT - 1, 1), (ACTION_LIMIT + 1, 0)])
def test_a_wild_action_that_passes_its_limit_is_a_cause_to_stop(largest, count):
    judge = Judge(Setup(*[0.1] * 5, topics={}))
    judge.update_time(1.0, 1.0)
    judge.network_gave(largest)
    judge.message("~/mode", encode_string("damping"))
    assert len(judge.violations) == count


# That one asks another node, and has a test over DDS.
@pytest.mark.parametrize("guard", [guard for guard in GUARDS if guard != "clamping"])
def test_without_any_one_guard_there_is_a_violation(shows, guard):
    assert shows(SYMPTOMS[guard], guards_off=guard)


@pytest.mark.parametrize(
    ("changes", "symptom"),
    [
        ({"cmd_vel_timeout": 0}, "a stale cmd_vel was followed"),
        ({"deadman_action": "halt"}, "joy"),
        ({"sensor_timeout": 0.011}, "a fault was raised without a cause"),
        ({"start_mode": "run"}, "it moved unasked"),
    ],
)
def test_other_wrong_settings_are_violations_too(shows, changes, symptom):
    assert shows(symptom, **changes)


def clearing_first(ask):
    return lambda self, request, *_: (setattr(self, "fault", None), ask(self, request))


def clearing_on_activation(activate):
    return lambda self: (setattr(self, "fault", None), activate(self))


def with_own_limits(make_slot):
    return lambda self, name, policy, replaced=None: make_slot(self, name, policy)


def only_on_request(after_step):
    return lambda self: after_step(self) if self.waiting else None


def only_on_new_joints(encode):
    return lambda self, command, context: encode(self, command, context) if context.now == self.joints.arrived else []


def scaling(row, factor):
    return lambda _: lambda self, command, joint_limits: np.multiply(command[row], factor, out=command[row])


@pytest.mark.parametrize(
    ("owner", "name", "spoil", "symptom"),
    [
        (Supervisor, "ask", clearing_first, "it moved unasked"),
        (Supervisor, "activate", clearing_on_activation, "it moved unasked"),
        (FrozenSensors, "_half_frozen", lambda _: lambda self: None, LATE + "the position of"),
        (FrozenSensors, "_half_frozen", lambda _: lambda self: None, LATE + "the orientation"),
        (Rivals, "note_commander", lambda _: lambda *_: None, LATE + "a rival's commands"),
        (Rivals, "note_joints", lambda _: lambda *_: None, LATE + "a rival's joint states"),
        (Guards, "policy", lambda _: lambda *_: None, "(a policy that fell): "),
        (PolicySwitcher, "_make_slot", with_own_limits, "(swap to wider limits): "),
        (PolicySequencer, "require_free", lambda _: lambda *_: None, "a clip was left half-way"),
        (PolicySequencer, "after_step", only_on_request, "a clip did not hand over"),
        (Supervisor, "trip", lambda _: lambda self, *_: self._rest(""), "without latching"),
        (Supervisor, "deactivate", lambda _: lambda self: None, "the last message is not the safe command"),
        (Supervisor, "watch", lambda watch: lambda self: self.is_moving and watch(self), "commands stopped"),
        (ForwardDriver, "encode_torque", only_on_new_joints, "a torque is held"),
        (Driver, "apply_own_gains", scaling(1, np.nan), "is not finite"),
        (Driver, "apply_own_gains", scaling(4, 1000), "a gain is outside"),
        (
            ForwardDriver,
            "_trusts_velocity",
            lambda _: property(lambda self: True, lambda *_: None),
            "without the safe command",
        ),
    ],
)
def test_a_supervisor_with_a_bug_is_caught(shows, monkeypatch, owner, name, spoil, symptom):
    monkeypatch.setattr(owner, name, spoil(getattr(owner, name, None)), raising=False)
    assert shows(symptom, rounds=2)
