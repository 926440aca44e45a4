"""A fast policy that steps on every sample, in a time of the test's own."""

import math
import random

import numpy as np
import pytest

from support.rigs import Rig, small_policy, wobble
from thrust_rl_ros.messages.encode import ImuEncoder, JointStateEncoder
from thrust_rl_ros.utils.status import Level


def running(folder, rate=1000, changes=None, **settings):
    # The made-up readings here count the samples.
    settings = {"start_mode": "run", "guards_off": "frozen, action, tilt"} | settings
    return Rig(small_policy(folder, control_dt=1 / rate, **changes or {}), **settings)


def sense_at(rig, times):
    for count, time in enumerate(times):
        rig.wait_until(1 + time)
        rig.imu()
        rig.joints((count, 0, 0))


def answered(rig):
    return [round(step["frame"][0]) for step in rig.steps]


@pytest.mark.parametrize("slowness", [0.999, 1.0, 1.001])
@pytest.mark.parametrize("rate", [500, 750, 1000])
def test_neither_jitter_nor_the_drift_of_the_sensors_clock_costs_a_sample(tmp_path, rate, slowness):
    rig, jitter = running(tmp_path, rate), random.Random(0)
    sense_at(rig, [(count + jitter.uniform(0, 0.3)) * slowness / rate for count in range(2000)])
    assert answered(rig) == list(range(1, 2000))
    timing = rig.status("Timing")
    assert (timing.message, timing.values["missed_deadlines"]) == ("on time", 0)


@pytest.mark.parametrize("delay", [0.55, 0.9])
def test_a_late_sample_does_not_cost_the_next(tmp_path, delay):
    rig = running(tmp_path)
    sense_at(rig, [(count + delay * (count % 50 == 49)) / 1000 for count in range(300)])
    assert answered(rig) == list(range(1, 300))


@pytest.mark.parametrize("sensor_rate", [1020, 1045, 1100, 2000])
def test_faster_sensors_do_not_hurry_the_policy(tmp_path, sensor_rate):
    rig = running(tmp_path)
    sense_at(rig, np.arange(sensor_rate) / sensor_rate)
    timing = rig.status("Timing")
    assert (timing.message, timing.values["rate_hz"]) == ("on time", pytest.approx(1000, abs=5))


@pytest.mark.parametrize("sensor_rate", [600, 980])
def test_slow_sensors_get_the_blame(tmp_path, sensor_rate):
    rig = running(tmp_path)
    sense_at(rig, np.arange(500) / sensor_rate)
    timing = rig.status("Timing")
    assert (timing.level, timing.values["skipped_samples"]) == (Level.WARN, 0)
    assert "Check that the sensors are as fast as the policy" in timing.message


def test_sensors_at_half_the_policys_rate_refuse_a_start(tmp_path):
    rig = running(tmp_path, rate=50)
    sense_at(rig, np.arange(50) / 25)
    assert (rig.steps, "too seldom for a policy of 50 Hz" in rig.status("Safety").message) == ([], True)


def test_with_slow_sensors_no_step_comes_right_after_a_late_one(tmp_path):
    rig = running(tmp_path, rate=50)
    sense_at(rig, [count / 40 + 0.023 * (count % 7 == 6) for count in range(200)])
    assert np.diff(rig.times("~/step")).min() >= 0.01


@pytest.mark.parametrize("publishers", [1, 3])
@pytest.mark.parametrize("step_time", [0.0012, 0.003])
def test_a_node_that_is_outrun_answers_the_newest_sample_and_says_so(tmp_path, step_time, publishers):
    rig, taken, newest = running(tmp_path), 0, []
    sense_at(rig, np.arange(50) / 1000)
    rig.status("Timing")
    rig.sent.clear()
    began, parts = rig.now, [JointStateEncoder(list(names)) for names in np.split(np.array(rig.names), publishers)]
    for _ in range(200):
        rig.now += step_time
        while taken + 1 <= (rig.now - began) * 1000:
            taken += 1
            rig.supervisor.receive(rig.inputs["imu/data"], ImuEncoder("imu")(0, (0, 0, 0, 1), 0, 0))
            for encode in parts:
                rig.supervisor.receive(rig.inputs["joint_states"], encode(0, taken, 0, 0))
        assert rig.supervisor.step()
        newest.append(taken)
    assert answered(rig) == newest
    timing = rig.status("Timing")
    assert (timing.level, timing.message.split(",")[0]) == (Level.WARN, "samples came faster than the node could step")
    assert timing.values["skipped_samples"] == taken - 200
    rig.run(0.1, rate=1000)
    assert rig.status("Timing").message == "on time"


def test_a_sensor_that_stops_is_found_within_a_period(tmp_path):
    rig = running(tmp_path, sensor_timeout=0.0042)
    sense_at(rig, np.arange(50) / 1000)
    stale_at = rig.now + 0.0042
    rig.wait_until(stale_at + 0.001)
    assert rig.supervisor.fault.guard == "stale"


def test_no_slow_step_falls_between_two_reports(tmp_path):
    rig = running(tmp_path)
    for duration in [0.009] + [0.0003] * 1100:
        rig.supervisor.timing.note_step(1.0, duration, 0.0, 0, 0)
    assert rig.status("Timing").values["step_time_max_ms"] == pytest.approx(9)


@pytest.mark.parametrize(
    ("hertz", "size", "chatters"),
    [(500, 0.2, True), (50, 0.3, True), (12, 0.3, True), (3, 1, False), (6, 1, False), (200, 0.05, False)],
)
def test_chatter_is_told_from_a_stride_at_any_frequency(tmp_path, hertz, size, chatters):
    rig = running(tmp_path, changes={"limits": {"torque": 40}})
    for seconds in (2, 0.04, 0.04):
        rig.run(seconds, rate=1000, position=lambda time: [0, size * math.cos(math.tau * hertz * time), 0])
        assert rig.status("Chatter").message.startswith("the action of joint knee chatters" if chatters else "none")


@pytest.mark.parametrize(("seconds", "is_named"), [(0.15, False), (2, True)])
def test_a_large_error_is_named_only_if_it_outlasts_a_stride(tmp_path, seconds, is_named):
    rig = running(tmp_path, changes={"action": {"scale": 0}, "limits": {"torque": 60}})
    rig.run(2, rate=1000, position=wobble())
    rig.run(seconds, rate=1000, position=[0, 2, 0])
    assert ("joint knee is far from its target" in rig.status("Tracking").message) == is_named


def test_a_report_that_a_fault_interrupts_leaves_its_findings_for_the_faults_own(tmp_path):
    rig = running(tmp_path, changes={"action": {"scale": 0}, "limits": {"torque": 60}})
    rig.run(2, rate=1000, position=[0, 2, 0])
    under_way = rig.reporter.statuses()
    next(under_way)
    rig.supervisor.ask("stop")
    list(under_way)
    assert "joint knee is far from its target" in rig.status("Tracking").message
    assert rig.status("Tracking").message == "no large error"


def test_a_gyro_in_degrees_is_named(tmp_path):
    rig = running(tmp_path)
    rig.run(1, rate=1000, orientation=lambda time: [0, 0, math.sin(time), math.cos(time)], gyro=[0, 0, 114.6])
    assert "as one in degrees would" in rig.status("Gyro").message


@pytest.mark.parametrize("event", ["stop", "swap"])
def test_a_report_bears_an_event_between_any_two_of_its_statuses(tmp_path, event):
    wider = small_policy(tmp_path, "joint_velocity", name="wider.onnx", control_dt=0.001)
    for done in range(12):
        rig = running(tmp_path, swap_seconds=0.002)
        rig.run(0.05, rate=1000)
        names, statuses = list(rig.statuses()), rig.reporter.statuses()
        report = [next(statuses) for _ in range(done)]
        if event == "stop":
            rig.supervisor.ask("stop")
        else:
            switcher = rig.supervisor.switcher
            switcher.switch_to(switcher.load_slot(wider), is_running=True)
        rig.run(0.03, rate=1000)
        report += statuses
        assert [status.name for status in report] == names
        assert (report[0].message, report[1].level) in (
            ("running", Level.OK),
            ("stopped by a fault, until a clear", Level.ERROR),
        )
