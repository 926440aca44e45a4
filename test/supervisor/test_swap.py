"""A new policy, while the old one runs."""

import time

import numpy as np
import pytest

from support.policies import JOINTS, echo, limited
from support.rigs import WALK, Rig, SimRig, small_policy, wobble
from thrust_rl_ros import write_policy
from thrust_rl_ros.inference.policy_runner import PolicyRunner
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.status import Level

POSITION = wobble([0.1, 0.2, 0.3])


def swap(rig, path, run):
    switcher = rig.supervisor.switcher
    switcher.begin_swap(path, rig.supervisor.is_moving)
    with pytest.raises(InputError, match="still under way"):
        switcher.begin_swap(path, rig.supervisor.is_moving)
    while not switcher.poll_swap(rig.supervisor.is_moving, rig.supervisor.is_running):
        run() if switcher.incoming else time.sleep(0.001)
    return switcher.swap_status()


@pytest.fixture
def rig(tmp_path, device):
    rig = Rig(small_policy(tmp_path), start_mode="run", device=device, guards_off="evidence")
    rig.run(0.3, position=POSITION)
    rig.sent.clear()
    return rig


def test_both_policies_run_while_targets_and_gains_blend_whatever_the_order_of_their_joints(rig, tmp_path):
    fields = limited(
        joint_names=["knee", "ankle", "hip"], default_position=0, kp=[1, 2, 3], action={"scale": [2, 3, 4]}
    )
    write_policy(echo(3), fields, tmp_path / "new.onnx")
    status = swap(rig, tmp_path / "new.onnx", lambda: rig.run(0.02, position=POSITION))
    assert (status.level, status.values, rig.status("Policy").values["file"].name) == (
        *(Level.OK, {"swapped": 1, "refused": 0}),
        "new.onnx",
    )
    targets = rig.rows("joint_commands")[:, 0]
    assert (targets[0], targets[-1]) == (pytest.approx([0.1, 0.2, 0.3]), pytest.approx([0.4, 0.4, 0.9]))
    assert 0 < np.diff(targets[:, 2]).min() < np.diff(targets[:, 2]).max() < 0.07
    assert rig.rows("joint_gains")[-1, 0].tolist() == [3, 1, 2]
    old, new = rig.steps[::2], rig.steps[1::2]
    assert [one["commanded"][0] + other["commanded"][0] for one, other in zip(old, new, strict=True)] == [1] * 16
    assert (new[0]["index"], new[0]["frame"]) == ([0], pytest.approx([0.2, 0.3, 0.1]))
    assert (rig.modes, rig.names) == ([], JOINTS)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (None, "no such file"),
        (b"not a network", "this is not an ONNX file"),
        ({"control_dt": 0.01}, "its control_dt is not 0.02 s"),
        ({"joint_names": ["hip", "knee", "wheel"]}, "only one of the two policies has joint 'ankle'"),
        ({"first_term": {"term": "linear_velocity"}}, "term 'linear_velocity' needs linear_velocity"),
        ({"first_term": {"term": "joint_velocity"}}, "it needs the velocity of hip, knee, ankle, which is absent"),
        ({"limits": {"action": 0.01}}, "its action passes the limit of 0.01 near the default pose"),
        ({"limits": {"action": 0.25}}, "the action of joint ankle ran away"),
        ({"limits": {"position": [-1, 0.15]}}, "joint ankle is beyond its position limit"),
    ],
)
def test_a_bad_policy_is_named_and_the_old_one_goes_on_undisturbed(rig, tmp_path, changes, message):
    if isinstance(changes, dict):
        small_policy(tmp_path, name="bad.onnx", **changes)
    elif changes:
        (tmp_path / "bad.onnx").write_bytes(changes)
    rig.run(0.1, position=POSITION, velocity=np.nan)
    status = swap(rig, tmp_path / "bad.onnx", lambda: rig.run(0.02, position=POSITION))
    rig.run(0.1, position=POSITION)
    assert (status.level, rig.mode, rig.status("Policy").values["file"].name) == (Level.WARN, "run", "p.onnx")
    assert status.message.startswith(f"kept the old policy: {tmp_path / 'bad.onnx'}: ")
    assert message in status.message
    assert np.abs(rig.rows("joint_commands")[:, 0] - [0.1, 0.2, 0.3]).max() < 1e-6


def test_an_incoming_policy_that_fails_halfway_is_dropped_and_a_fault_drops_one_too(rig, tmp_path):
    path = small_policy(tmp_path, name="new.onnx", limits={"action": 0.5})
    status = swap(rig, path, lambda: rig.run(0.02, position=wobble(0.6 if len(rig.steps) > 10 else 0.1)))
    assert ("ran away" in status.message, rig.mode) == (True, "run")
    status = swap(rig, path, lambda: rig.supervisor.ask("stop"))
    assert ("a fault came" in status.message, rig.status("Policy").values["file"].name) == (True, "p.onnx")


def test_a_stop_of_the_node_ends_a_swap_and_a_slow_policy_never_gets_to_one(rig, tmp_path, monkeypatch):
    path = small_policy(tmp_path, name="new.onnx")
    assert "the node was stopped" in swap(rig, path, rig.supervisor.deactivate).message
    infer = PolicyRunner.infer
    monkeypatch.setattr(PolicyRunner, "infer", lambda *given: (setattr(rig, "now", rig.now + 0.011), infer(*given))[1])
    assert "a step takes 11 ms, over half of the control period" in swap(rig, path, None).message


def test_outside_run_a_swap_is_at_once_and_moves_nothing(tmp_path):
    rig = Rig(small_policy(tmp_path))
    rig.run(0.1)
    assert swap(rig, small_policy(tmp_path, name="new.onnx"), None).level == Level.OK
    assert (rig.status("Policy").values["file"].name, rig.sent["joint_commands"]) == ("new.onnx", [])


def test_the_quadruped_walks_on_through_swaps_at_every_phase_of_its_gait(device):
    rig = SimRig(start_mode="run", delay=0.02, device=device)
    for count in range(20):
        rig.run(0.1 + 0.02 * count, (0.8, 0, 0))
        assert swap(rig, WALK, lambda: rig.run(0.02, (0.8, 0, 0))).level == Level.OK
    assert (rig.mode, rig.robot.fell, min(rig.heights) > 0.25) == ("run", False, True)
    assert rig.status("Device").values["device"] == device
