"""The loop leaves nothing behind, so the garbage collector has no cause to stop it."""

import gc
import sys

import pytest

from support.rigs import ANNOUNCEMENTS, RecordedRig, small_policy, wobble
from thrust_rl_ros.bags.write import recorder as recorder_module
from thrust_rl_ros.bags.write.recorder import Recorder
from thrust_rl_ros.bags.write.writer import Topic

TOPICS = ("joint_states", "imu/data", "joint_commands", "joint_gains", "~/step", "~/state", *ANNOUNCEMENTS)


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collector")
def test_steps_reports_and_the_black_box_leave_no_objects_and_no_cycles(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder_module, "SECONDS_KEPT", 1.0)
    recorder = Recorder({key: Topic(key, "", "") for key in TOPICS}, [], tmp_path)
    rig = RecordedRig(small_policy(tmp_path), recorder)

    def blocks_after(seconds):
        for _ in range(seconds):
            rig.run(1, rate=100, position=wobble(), gyro=wobble([0, 0, 0]))
            rig.reporter.report()
        rig.sent.clear()
        rig.in_order.clear()
        garbage = gc.collect()
        return sys.getallocatedblocks(), garbage

    before, _ = blocks_after(10)
    after, garbage = blocks_after(20)
    recorder.close()
    assert (rig.mode, garbage) == ("run", 0)
    # One object for each step would make 1000. Caches, and segments that await the worker, vary by less.
    assert after - before < 300
