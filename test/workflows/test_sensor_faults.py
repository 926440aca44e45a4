"""`inspect` fails a recording whose driver is wrong in a way that no single message shows."""

import numpy as np
import pytest

pytest.importorskip("mujoco")

from support.recordings import rewritten
from support.rigs import QUADRUPED, WALK
from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.inference.loading import load_policy
from thrust_rl_ros.sim.flaws import SENSOR_NOISE
from thrust_rl_ros.sim.record import record_simulated_run
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.workflows.inspection import inspect_bag


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    def face_left(robot, random):
        robot.data.qpos[3:7] = np.sqrt(0.5), 0, 0, np.sqrt(0.5)

    bag = tmp_path_factory.mktemp("walk") / "walk.mcap"
    record_simulated_run(WALK, QUADRUPED, bag, 4, noise=SENSOR_NOISE, place=face_left)
    return bag


def training_on(bag):
    return inspect_bag(bag, BagSettings(), load_policy(WALK, "cpu")).training


def imu(change):
    def changed(topic, count, data):
        if topic != "/imu/data":
            return data
        values = np.frombuffer(data[-37 * 8 :], "<f8").copy()
        values[:4], values[13:16] = change(values[:4].copy(), values[13:16].copy())
        return data[: -37 * 8] + values.tobytes()

    return changed


def repeated(times):
    last = {}

    def changed(topic, count, data):
        if topic != "/joint_states":
            return data
        return data[:12] + last.setdefault(count // times, data[12:])

    return changed


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (
            imu(lambda orientation, gyro: (orientation, rotation.rotate(orientation, gyro))),
            "gyro is in the world's frame",
        ),
        (imu(lambda orientation, gyro: (np.roll(orientation, 1), gyro)), "in the order w, x, y, z"),
        (imu(lambda orientation, gyro: (0 * orientation, gyro)), "orientation is all zeros"),
        (repeated(10), "change only once in 10 messages, which is 20 Hz"),
        (repeated(2), ""),
        (imu(lambda orientation, gyro: (-orientation, gyro + 0.02)), ""),
    ],
)
def test_each_fault_is_named_and_a_sound_driver_has_none(walk, tmp_path, change, fault):
    training = training_on(rewritten(walk, tmp_path / "bad.mcap", change=change))
    assert (training.can_train, len(training.lacks), fault in "".join(training.lacks)) == (not fault, bool(fault), True)


def test_it_says_why_a_continuous_walk_was_cut(walk, tmp_path):
    def pausing(topic, count, data):
        is_lost = topic == "/recorded/joint_commands" and count % 50 > 40
        return None if is_lost else data

    training = training_on(rewritten(walk, tmp_path / "cut.mcap", ["/policy/step"], pausing))
    [(cause, count)] = training.cuts.items()
    assert (cause, count) == ("the commands paused for more than 1.75 control periods", training.episodes - 1)
    assert (
        "`thrust-rl improve`" in training.methods,
        "`thrust-rl improve` would refuse it" in training.ruled_out[0],
    ) == (False, True)
