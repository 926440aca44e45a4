"""The short version of `thrust-rl bench faults`, and proof that its judge can fail."""

import json
import subprocess

import pytest

from support import THRUST_RL
from thrust_rl_ros.bench.faults.campaign import bench_faults
from thrust_rl_ros.bench.faults.kinds import KINDS
from thrust_rl_ros.safety.outputs import Outputs
from thrust_rl_ros.safety.parameters import GUARDS
from thrust_rl_ros.safety.supervisor import Supervisor

LATE = "no safe command within a period of "
SYMPTOMS = {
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


def command(*arguments):
    finished = subprocess.run([*THRUST_RL, "bench", "faults", "--json", *arguments], capture_output=True, timeout=170)
    return finished.returncode, json.loads(finished.stdout or "{}")


def violations(**changes):
    return " ".join(bench_faults(len(KINDS), 0, changes)["examples"])


def test_every_kind_of_fault_strikes_and_none_gets_through():
    status, result = command("--runs", "400", "--seed", "7")
    assert (status, result["runs"], result["examples"], result["violations"]) == (0, 400, [], 0)
    assert min(result["faults"].values()) >= 12
    assert set(result["slowest_reaction_ms"]) == {name for name, kind in KINDS.items() if kind.must_stop}
    assert max(result["slowest_reaction_ms"].values()) <= 20


def test_a_violation_gives_status_1_and_a_seed_gives_the_same_result():
    first, second = (command("--runs", "3", "--guards-off", "stale") for _ in range(2))
    assert (first[0], first[1]["violations"] > 0, first) == (1, True, second)
    assert command("--guards-off", "stail")[0] == command("--runs", "0")[0] == 2


@pytest.mark.parametrize("guard", GUARDS)
def test_without_any_one_guard_there_is_a_violation(guard):
    assert SYMPTOMS[guard] in violations(guards_off=guard)


@pytest.mark.parametrize(
    ("changes", "symptom"),
    [
        ({"cmd_vel_timeout": 0}, "a stale cmd_vel was followed"),
        ({"deadman_action": "halt"}, "joy"),
        ({"sensor_timeout": 0.011}, "a fault was raised without a cause"),
        ({"start_mode": "run"}, "it moved unasked"),
    ],
)
def test_other_wrong_settings_are_violations_too(changes, symptom):
    assert symptom in violations(**changes)


def test_a_fault_that_does_not_latch_is_a_violation(monkeypatch):
    ask = Supervisor.ask
    monkeypatch.setattr(Supervisor, "ask", lambda self, request: (ask(self, "clear"), ask(self, request)))
    assert "it moved unasked" in violations()


def test_a_command_that_is_not_finite_or_a_last_one_that_is_not_safe_is_a_violation(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Outputs, "as_driven", lambda self, command, envelope: command[1].fill(float("nan")))
        assert "is not finite" in violations()
    monkeypatch.setattr(Supervisor, "deactivate", lambda self: None)
    assert "the last message is not the safe command" in violations()
