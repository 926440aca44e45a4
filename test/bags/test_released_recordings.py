"""Recordings of format version 1, which every later release must read alike. Never write these files anew."""

import math

import numpy as np
import pytest

from support import TEST_FOLDER
from support.bag_files import stored_in
from thrust_rl_ros.bags.align.recording import Recording
from thrust_rl_ros.bags.align.step_records import read_states, read_steps
from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.inference.loading import load_policy
from thrust_rl_ros.workflows.inspection import inspect_bag
from thrust_rl_ros.workflows.replay import replay

BLACK_BOX, WHOLE_RUN = TEST_FOLDER / "data" / "black_box_v1.mcap", TEST_FOLDER / "data" / "whole_run_v1"
JOINTS = ["hip", "knee", "ankle"]


def near(*values):
    return pytest.approx(np.array(values), abs=1e-7)


def test_the_black_box_gives_its_sensors_steps_and_state():
    recording = Recording(BLACK_BOX)
    assert recording.bag.facts == {"version": "1", "kind": "black box", "reason": "emergency stop"}
    times = recording.sample_times(JOINTS)
    assert (recording.joint_names, len(times), times[0], times[-1]) == (JOINTS, 221, 4_000_000_000, 6_200_000_000)
    assert recording.sensors_at(times[-1:], JOINTS)["joint_position"][0] == near(*np.sin([6.2, 12.4, 18.6]))
    position, _, _, kp, kd = recording.commands_at(times[-5:-4], JOINTS)[0]
    assert (position, list(kp), list(kd)) == (near(0.10385537, 1.16051912, -0.295), [20] * 3, [0.5] * 3)

    [steps] = read_steps(recording)
    assert (steps.policy, steps.index.tolist()) == ("d4ce09f141301896", list(range(199, 260)))
    assert steps.fields["action"][-1] == near(0.26421136, 0.71827789, 1.34878635)
    [state] = read_states(recording, steps.policy)
    assert (state.index.tolist(), state.fields["history"].size) == ([199], 16)
    assert state.fields["recurrent:h_in"][0] == near(0.38476142, -0.66485995, -0.95227891)


def test_the_whole_run_gives_its_sensors_in_the_body_frame_and_its_steps():
    recording = Recording(WHOLE_RUN)
    assert (recording.bag.facts["kind"], recording.settings.imu_yaw, recording.notes) == ("run", math.pi / 2, [])
    times = recording.sample_times(JOINTS)
    assert (len(times), times[0], times[-1]) == (100, 1_010_000_000, 2_000_000_000)
    sensors = recording.sensors_at(times[-1:], JOINTS)
    assert sensors["joint_position"][0] == near(*0.3 * np.sin([2, 4, 6]))
    assert (sensors["angular_velocity"][0], sensors["linear_velocity"][0]) == (near(0, 0.1, 0), near(0.4, 0, 0))

    [steps] = read_steps(recording)
    last = {label: values[-1] for label, values in steps.fields.items()}
    assert (steps.policy, steps.index.tolist()) == ("a9d037cd5f4ad161", list(range(50)))
    assert (last["command"], last["log_probability"]) == (near(0.5, 0, 0.2), near(3.23863953))
    assert last["action"] == near(0.26189777, -0.30741394, 0.02419169)


def test_the_whole_run_can_train_and_names_its_fault():
    policy = WHOLE_RUN.with_suffix(".onnx")
    training = inspect_bag(WHOLE_RUN, BagSettings(), load_policy(policy, "cpu")).training
    assert (training.actions_from, training.steps_with_probability, training.episodes) == ("step records", 44, 1)
    [fault] = replay(WHOLE_RUN, policy, device="cpu").faults
    assert (fault.time, fault.guard, fault.message) == (pytest.approx(0.99), "stop", "emergency stop")


@pytest.mark.parametrize(
    ("bag", "messages", "steps"), [(BLACK_BOX, 349, 61), (WHOLE_RUN, 512, 50)], ids=["black box", "whole run"]
)
def test_each_is_whole_and_replays_to_its_actions_on_every_device(bag, messages, steps, device):
    stored, losses = stored_in(bag)
    assert (len(stored), losses) == (messages, [])
    result = replay(bag, bag.with_suffix(".onnx"), device=device, tolerance=None if device == "cpu" else 1e-4)
    assert (result.reproduced, result.device, result.compared, result.steps) == (True, device, steps, steps)
