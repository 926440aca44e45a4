"""Recordings of our own supervisor give the frames that its policy saw."""

import numpy as np
import pytest

from support import MODELS
from support.bag_files import serialised
from support.policies import limited, linear, remembering
from support.rigs import QUADRUPED, WALK, small_policy
from support.robot_logs import MS, LoggedRig, aligned, controlled, episode_lengths, tables
from thrust_rl_ros import write_policy
from thrust_rl_ros.bags.align.alignment import align
from thrust_rl_ros.bags.align.recording import Recording
from thrust_rl_ros.bags.align.step_records import read_steps
from thrust_rl_ros.inference.loading import load_policy
from thrust_rl_ros.utils.errors import InputError

JOINTS = ["ankle", "hip", "knee"]
STEP = "/policy/step"
AT_ONCE = {"blend_seconds": 1e-6}


@pytest.fixture
def bag(tmp_path):
    return tmp_path / "bag.mcap"


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return small_policy(tmp_path_factory.mktemp("policy"), "last_action", limits={"tilt": 0.5, "action": 2})


def assert_frames_are_recorded(part, rig, at_least):
    whole = np.flatnonzero(part.is_whole)
    assert len(whole) >= at_least
    np.testing.assert_array_equal(part.frames[whole], rig.recorded("frame")[-len(part.frames) :][whole])


@pytest.mark.parametrize(
    ("policy_file", "robot", "exploration"),
    [(WALK, QUADRUPED, 0.2), (MODELS / "cart_pole_balance.onnx", MODELS / "cart_pole.xml", 0.3)],
    ids=["quadruped", "cart"],
)
def test_a_simulated_run_gives_its_frames_and_actions_from_the_records_and_from_the_commands_alike(
    bag, monkeypatch, policy_file, robot, exploration
):
    pytest.importorskip("mujoco")
    from thrust_rl_ros.sim.record import record_simulated_run

    tries = record_simulated_run(policy_file, robot, bag, 8, exploration=exploration, longest_try=4)
    contract_tables = load_policy(policy_file, "cpu").runner.tables
    [records] = read_steps(Recording(bag))
    part, alignment = aligned(bag, contract_tables)
    assert (alignment.source, alignment.notes, part.begins.sum()) == ("step records", [], len(tries))
    np.testing.assert_array_equal(part.frames, records.fields["frame"])
    np.testing.assert_array_equal(part.behaviour.log_probabilities, records.fields["log_probability"][:, 0])
    np.testing.assert_allclose(part.behaviour.spread, exploration)

    monkeypatch.setattr("thrust_rl_ros.bags.align.alignment.read_steps", lambda recording: [])
    inverted, alignment = aligned(bag, contract_tables)
    assert alignment.source == "commands"
    np.testing.assert_array_equal(inverted.times, part.times)
    np.testing.assert_array_equal(
        inverted.signals["command"] if robot == QUADRUPED else 0, part.signals.get("command", 0)
    )
    # The supervisor's torque limit changes a few commands.
    assert np.isclose(inverted.taken, part.taken, atol=1e-6)[part.leads_on].mean() > 0.99
    assert np.isclose(inverted.frames, part.frames, atol=1e-6)[part.leads_on].mean() > 0.99


@pytest.mark.parametrize("stamp", [lambda time: round(time * 1e9), 0, lambda time: round(time * 20) * 50 * MS])
def test_history_clips_and_clocks_are_rebuilt_with_fine_zero_or_coarse_stamps(bag, tmp_path, stamp):
    write_policy(*remembering(), tmp_path / "policy.onnx")
    rig = LoggedRig(tmp_path / "policy.onnx", exploration_std=0.4).sway(2, stamp=stamp)
    part, alignment = aligned(rig.log.write(bag), rig.tables)
    assert alignment.source == "step records"
    assert_frames_are_recorded(part, rig, 100)
    np.testing.assert_array_equal(part.taken, rig.recorded("action"))
    np.testing.assert_array_equal(part.behaviour.intended, rig.recorded("output"))
    np.testing.assert_array_equal(part.leads_on[:-1], rig.recorded("commanded")[:-1, 0] == 1)


def test_joints_of_two_publishers_are_those_that_each_step_used(bag, policy):
    rig = LoggedRig(policy)

    def others():
        rig.joints(np.sin(rig.now) / 9, names=["knee"], stamp=rig.time - 3 * MS)

    rig.sway(1, names=["ankle", "hip"], position=lambda time: np.cos([time, 2 * time]) / 9, velocity=0, each=others)
    assert_frames_are_recorded(aligned(rig.log.write(bag), rig.tables)[0], rig, 50)


def test_another_recorder_may_hear_a_step_before_its_inputs_and_in_a_namespace(bag, policy):
    rig = LoggedRig(policy, exploration_std=0.1).sway(2)
    delays = {"/joint_states": 7 * MS, "/imu/data": 12 * MS}
    rig.log.messages = [(topic, time + delays.get(topic, 0), data) for topic, time, data in rig.log.messages]
    renamed = {topic: "/dog" + topic.replace("policy", "walker") for topic, _, _ in rig.log.messages}
    part, alignment = aligned(rig.log.write(bag, renamed), rig.tables)
    assert alignment.source == "step records"
    assert_frames_are_recorded(part, rig, 100)


@pytest.mark.parametrize("stamp", [lambda time: round(time * 1e9), 0])
def test_a_step_whose_input_the_recorder_missed_is_left_out(bag, policy, stamp):
    rig = LoggedRig(policy, **AT_ONCE).sway(2, stamp=stamp)
    rig.log.without("/imu/data", stop=1200 * MS).without("/imu/data", 2000 * MS, 2500 * MS)
    part, _ = aligned(rig.log.write(bag), rig.tables, max_gap=0.015)
    assert len(episode_lengths(part)) == 2
    assert not part.is_whole[(part.times < 1200 * MS) | ((part.times > 2020 * MS) & (part.times < 2500 * MS))].any()


def test_without_exploration_there_are_no_probabilities(bag, policy):
    rig = LoggedRig(policy).sway(1)
    part, _ = aligned(rig.log.write(bag), rig.tables)
    assert np.isnan([part.behaviour.log_probabilities, part.behaviour.spread]).all()


@pytest.mark.parametrize("interface", ["position", "effort"])
@pytest.mark.parametrize("imu_comes_last", [False, True])
def test_our_own_forward_controllers_agree_with_the_records(bag, policy, interface, imu_comes_last):
    controller = {f"{interface}_joints": JOINTS}
    rig = LoggedRig(policy, **controller | AT_ONCE)
    if imu_comes_last:
        send_imu, send_joints, held = rig.imu, rig.joints, {}
        rig.imu, rig.joints = held.update, lambda **fields: (send_joints(**fields), send_imu(**held))
    rig.sway(1).log.write(bag)
    for settings in (controller, {}):
        assert aligned(bag, rig.tables, **settings)[1].source == "step records"
    part, _ = aligned(rig.log.without(STEP).write(bag), rig.tables, **controller)
    np.testing.assert_allclose(part.taken[1:49], rig.recorded("action")[1:49], atol=1e-7)


def test_another_observation_keeps_the_records_and_another_action_scale_does_not(bag, policy):
    rig = LoggedRig(policy, exploration_std=0.1, **AT_ONCE).sway(1)
    part, alignment = aligned(rig.log.write(bag), tables("joint_velocity"))
    assert (alignment.source, np.isfinite(part.behaviour.spread).all()) == ("step records", True)
    np.testing.assert_allclose(part.frames[:, -3], np.cos(3 * part.times / 1e9), atol=1e-6)
    part, alignment = aligned(bag, tables(action={"scale": 0.5}))
    assert (alignment.source, np.isnan(part.behaviour.log_probabilities).all()) == ("commands", True)
    assert "its actions became other commands" in alignment.notes[0]
    np.testing.assert_allclose(part.taken[1:], 2 * rig.recorded("action")[1:], atol=1e-9)
    assert "it steps every 0.02 s" in aligned(bag, tables(control_dt=0.04))[1].notes[0]
    with pytest.raises(InputError, match=r"are left out: it steps every 0\.02 s.*no joint commands"):
        aligned(rig.log.without("/joint_commands").write(bag), tables(control_dt=0.04))


@pytest.mark.parametrize("source", ["step records", "commands"])
@pytest.mark.parametrize(
    ("guard", "cause", "is_failure"),
    [
        ("tilt", lambda rig: rig.sway(0.1, orientation=(0.6, 0, 0, 0.8)), True),
        ("action", lambda rig: rig.sway(0.1, position=3), True),
        ("stale", lambda rig: rig.sway(0.2, imu=False), False),
        ("stop", lambda rig: rig.supervisor.ask("stop"), False),
    ],
)
def test_a_fault_ends_the_episode_and_only_a_failure_is_terminal(bag, policy, source, guard, cause, is_failure):
    rig = LoggedRig(policy, **AT_ONCE).sway(0.5)
    cause(rig)
    assert rig.supervisor.fault.guard == guard
    rig.report()
    rig.sway(0.05).supervisor.ask("clear")
    rig.supervisor.ask("run")
    rig.sway(0.5).log.without(STEP if source == "commands" else "").write(bag)
    part, alignment = aligned(bag, rig.tables)
    assert (alignment.source, len(episode_lengths(part))) == (source, 2)
    last_step = np.flatnonzero(part.leads_on & ~np.roll(part.leads_on, -1))[0]
    assert list(np.flatnonzero(part.fails)) == [last_step] * is_failure
    if guard == "tilt":
        assert part.frames[last_step + 1, 8] == pytest.approx(-0.28)


def test_both_policies_of_a_swap_give_steps_and_the_blend_gives_none(bag, tmp_path, policy):
    rig = LoggedRig(policy, swap_seconds=0.2, **AT_ONCE).sway(0.5)
    other, switcher = small_policy(tmp_path, "last_action"), rig.supervisor.switcher
    switcher.switch_to(switcher.load_slot(other), is_running=True)
    rig.sway(0.5)
    old, new = align(Recording(rig.log.write(bag)), rig.tables).parts
    assert (episode_lengths(old), episode_lengths(new)) == ([25], [14])
    assert new.times[new.leads_on][0] - old.times[old.leads_on][-1] == 200 * MS


def test_a_dry_run_leaves_the_steps_to_the_controller_that_drove(bag, policy):
    rig = LoggedRig(policy, dry_run=True).sway(0.5)
    rig.log.fault(rig.time, "action")
    rig.supervisor.ask("stop")
    rig.sway(0.5)
    for time in range(1005 * MS, 2000 * MS, 20 * MS):
        rig.log.joints("/joint_commands", time, time, 0.5)
    part, alignment = aligned(rig.log.write(bag), tables())
    assert (alignment.source, episode_lengths(part), part.fails.any()) == ("commands", [49], False)
    assert "as in a dry run" in alignment.notes[0]


@pytest.mark.usefixtures("users_package")
@pytest.mark.parametrize(("has_state", "lost_steps"), [(True, range(1, 2)), (False, range(15, 25))])
def test_a_memory_in_mid_run_comes_from_the_state_record_or_counts_once_it_has_grown_back(
    bag, tmp_path, monkeypatch, has_state, lost_steps
):
    from support import rigs
    from support.bag_files import ROS2

    kind, supervisor = "sensor_msgs/msg/Range", rigs.Supervisor
    deserialisers = lambda name: lambda data: ROS2.deserialize_cdr(data, name)  # noqa: E731
    monkeypatch.setattr(rigs, "Supervisor", lambda *arguments: supervisor(*arguments, deserialisers))
    observation = [{"term": "joint_position"}, {"term": "smoothed_range"}]
    write_policy(linear(np.eye(4, 3)), limited(observation=observation), tmp_path / "policy.onnx")
    rig = LoggedRig(tmp_path / "policy.onnx", **AT_ONCE)
    rig.log.types["/front/range"] = kind

    def measure():
        rig.give("front/range", serialised(kind, range=rig.now))

    rig.sway(0.5, each=measure).log.without(STEP)
    if has_state:
        rig.log.add("/policy/state", rig.time, *rig.supervisor.switcher.state_records())
    part, _ = aligned(rig.sway(1, each=measure).log.write(bag), rig.tables)
    assert np.count_nonzero(~part.is_whole) in lost_steps
    np.testing.assert_allclose(part.frames[part.is_whole], rig.recorded("frame")[-50:][part.is_whole], atol=1e-5)


def test_records_of_a_later_release_are_refused(bag, policy):
    log = LoggedRig(policy).sway(0.1).log
    log.messages = [(topic, time, data.replace(b"step.v1", b"step.v2")) for topic, time, data in log.messages]
    with pytest.raises(InputError, match=r"step\.v2, which this release does not read"):
        aligned(log.write(bag))


def test_another_nodes_step_topic_is_no_record(bag):
    log = controlled()
    log.add("/gait/step", log.messages[0][1], serialised("std_msgs/msg/Float64MultiArray", data=[1, 2]))
    assert aligned(log.write(bag))[1].source == "commands"
