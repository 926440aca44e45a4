"""A recording through a policy, from the supervisor's own messages."""

import json
import shutil
import struct
import tempfile
from pathlib import Path

import numpy as np
import pytest
from rosbags.typesys import Stores, get_typestore

from support.policies import ACCUMULATOR_PORTS, JOINTS, accumulator, echo, limited, linear, remembering
from support.recordings import rewritten
from support.rigs import ANNOUNCEMENTS, RecordedRig, small_policy, wobble
from thrust_rl_ros import write_policy
from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.bags.write import recorder as recorder_module
from thrust_rl_ros.bags.write.recorder import Recorder
from thrust_rl_ros.bags.write.writer import Topic, recorded_name
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.messages.encode import JointStateEncoder
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.workflows.replay import replay
from thrust_rl_ros.workflows.replay.result import ActionSource

STORE = get_typestore(Stores.ROS2_JAZZY)
TYPES = dict.fromkeys(("joint_states", "joint_commands", "joint_gains"), "sensor_msgs/msg/JointState")
TYPES |= dict.fromkeys(("~/step", "~/state"), "std_msgs/msg/Float64MultiArray")
TYPES |= dict.fromkeys(ANNOUNCEMENTS, "std_msgs/msg/String")
TYPES |= {"imu/data": "sensor_msgs/msg/Imu", "/diagnostics": "diagnostic_msgs/msg/DiagnosticArray"}
TOPICS = {key: Topic(recorded_name(key), name, STORE.generate_msgdef(name, 2)[0]) for key, name in TYPES.items()}
BLENDED = 5  # The first steps of a run, whose commands are not the policy's alone.
STACKED = [{"term": "joint_position", "history_length": 3}, {"term": "last_action"}]
TABLE = {"table": [[0, 0, 0], [0.1, 0, 0], [0, 0.1, 0]]}
POLICIES = {
    "stacked": lambda: (linear(np.random.default_rng(0).normal(0, 0.2, (12, 3))), limited(observation=STACKED)),
    "recurrent": lambda: (accumulator(), limited(network=ACCUMULATOR_PORTS, action={"scale": 0.001})),
    "discrete": lambda: (linear(np.eye(12, 3) - np.eye(12, 3, -9)), limited(observation=STACKED, action=TABLE)),
    "remembering": remembering,
}


class Robot(RecordedRig):
    """Its joints are sampled 100 times a second, and its policy steps on every other sample."""

    def __init__(self, policy, bag, **settings):
        self.bag = bag
        recorder = Recorder(TOPICS, ["joint_states", "imu/data"], bag.parent, bag)
        super().__init__(policy, recorder, **settings)
        if exploration := self.supervisor.switcher.active.exploration:
            exploration.generator = np.random.default_rng(0)

    def walk(self, seconds, **fields):
        usual = {"position": lambda t: 0.3 * np.sin([t, 2 * t, 3 * t]), "gyro": wobble((0, 0, 0))}
        self.run(seconds, rate=100, stamp=lambda t: round(t * 1e9), **usual | fields)
        self.recorder.add("/diagnostics", self.reporter.serialised(0, "robot"), self.now)
        return self

    def finish(self):
        self.recorder.close()
        return self.bag


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


@pytest.fixture
def run(capfd):
    def run(bag, policy, *options):
        return main(["replay", *map(str, [bag, "--policy", policy, "--device", "cpu", *options])]), *capfd.readouterr()

    return run


def policy_of(kind, folder, name="policy.onnx", **changes):
    network, fields = POLICIES[kind]()
    write_policy(network, fields | changes, folder / name)
    return folder / name


def recorded(kind, folder, seconds=2, **settings):
    policy = policy_of(kind, folder)
    return Robot(policy, folder / "run.mcap", **settings).walk(seconds).finish(), policy


def on_cpu(bag, policy, **options):
    return replay(bag, policy, device="cpu", **options)


def dropping(**counts):
    """Drops the messages of these numbers, from the topics with these endings."""
    return lambda topic, count, data: None if count in counts.get(topic.rpartition("/")[2], ()) else data


@pytest.mark.parametrize("explores", [False, True])
@pytest.mark.parametrize("kind", POLICIES)
def test_a_whole_run_and_a_black_box_from_mid_run_give_their_actions(tmp_path, monkeypatch, kind, explores, device):
    monkeypatch.setattr(recorder_module, "SECONDS_KEPT", 1.0)
    noise = {"exploration_epsilon" if kind == "discrete" else "exploration_std": 0.3 * explores}
    policy = policy_of(kind, tmp_path)
    robot = Robot(policy, tmp_path / "run.mcap", device=device, **noise).walk(4.5)
    box = robot.recorder.save()
    whole, part = (replay(bag, policy, device=device) for bag in (robot.finish(), box))
    assert (whole.compared, whole.largest_difference, whole.runs, whole.notes) == (225, 0, 1, [])
    assert (50 < part.compared == part.steps < 150, part.largest_difference, part.reproduced) == (True, 0, True)


@pytest.mark.usefixtures("users_package")
def test_the_memory_of_a_users_term_comes_from_the_state_record(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder_module, "SECONDS_KEPT", 1.0)
    counter = [{"term": "careless", "params": {"mistake": "none"}}]
    write_policy(linear([[0.001] * 3]), limited(observation=counter), policy := tmp_path / "policy.onnx")
    robot = Robot(policy, tmp_path / "run.mcap").walk(4.5)
    box = robot.recorder.save()
    robot.finish()
    result, without = on_cpu(box, policy), on_cpu(rewritten(box, tmp_path / "lost.mcap", ["/policy/state"]), policy)
    assert (50 < result.compared == result.steps < 150, result.largest_difference, without.compared) == (True, 0, 0)


@pytest.mark.parametrize("kind", POLICIES)
def test_an_altered_reading_is_the_first_difference_and_its_term_the_cause(tmp_path, kind):
    def alter(topic, count, data):
        if (topic, count) != ("/joint_states", 81):
            return data
        position = 0.3 * np.sin(1.82 * np.arange(1, 4)) + [0, 0.25, 0]
        return data[:12] + JointStateEncoder(JOINTS)(0, position, 0, 0)[12:]

    bag, policy = recorded(kind, tmp_path)
    result = on_cpu(rewritten(bag, tmp_path / "altered.mcap", change=alter), policy)
    first, [term] = result.first_difference, result.first_difference.terms
    # The discrete policy has no weight on its two newest frames.
    step = 42 if kind == "discrete" else 40
    assert (first.step, first.time, first.cause) == (step, pytest.approx(0.01 + 0.02 * step), "terms")
    assert (term.term, term.time, term.worst.name) == ("joint_position", pytest.approx(0.81), "knee")
    assert term.worst.replayed - term.worst.recorded == pytest.approx(0.25)
    if kind in ("stacked", "discrete"):
        assert result.differing == (3 if kind == "stacked" else 1)


def test_a_wrong_imu_mounting_is_named_and_the_right_one_replays(tmp_path, run):
    terms = [{"term": "angular_velocity"}]
    write_policy(echo(3), limited(observation=terms), policy := tmp_path / "policy.onnx")
    bag = Robot(policy, tmp_path / "run.mcap", imu_yaw=np.pi / 2).walk(1, gyro=wobble((0.2, 0, 0))).finish()
    status, text, _ = run(bag, policy)
    assert (status, "The first is step 0 of run 1" in text, "term angular_velocity" in text) == (1, True, True)
    assert on_cpu(bag, policy, settings=BagSettings(imu_yaw=np.pi / 2)).largest_difference == 0
    assert run(bag, policy, "--tolerance", "0.21")[0] == 0


def test_another_policy_is_run_on_the_recorded_steps_and_its_network_or_term_is_blamed(tmp_path):
    write_policy(echo(3), limited(), policy := tmp_path / "policy.onnx")
    bag = Robot(policy, tmp_path / "run.mcap", exploration_std=0.1).walk(1).finish()

    def first_difference(network, **changes):
        write_policy(network, limited(**changes), tmp_path / "other.onnx")
        result = on_cpu(bag, tmp_path / "other.onnx")
        assert (result.source, result.compared) == (ActionSource.OTHER_RECORDS, result.steps)
        return result.first_difference

    assert first_difference(echo(3), name="renamed") is None
    weights = first_difference(linear(np.diag([1, 2, 1])))
    assert (weights.cause, weights.action.name, weights.action.replayed) == (
        "network",
        "knee",
        2 * weights.action.recorded,
    )
    scale = first_difference(echo(3), observation=[{"term": "joint_position", "scale": [1, 1, 2]}])
    assert (scale.action.name, [(term.term, term.worst.name) for term in scale.terms]) == (
        "ankle",
        [("joint_position", "ankle")],
    )
    assert first_difference(linear(np.eye(12, 3) * 2), observation=STACKED).cause == "unknown"


def test_a_policy_with_another_action_scale_is_compared_by_its_commands(tmp_path):
    write_policy(echo(3), limited(), policy := tmp_path / "policy.onnx")
    write_policy(linear(2 * np.eye(3)), limited(action={"scale": 0.5}), alike := tmp_path / "alike.onnx")
    result = on_cpu(Robot(policy, tmp_path / "run.mcap").walk(1).finish(), alike)
    # The blend starts from the measured position, which is what this policy asks for.
    assert (result.source, result.compared, result.differing) == (ActionSource.COMMANDS, 50, BLENDED - 1)
    assert "became other commands" in str(result.notes)


@pytest.mark.parametrize("kind", ["stacked", "discrete", "recurrent"])
def test_commands_alone_are_reproduced_by_the_policy_that_sent_them_and_by_no_other(tmp_path, kind):
    bag, policy = recorded(kind, tmp_path)
    # A recurrent state is known only from the start of a run.
    lost, differing = (dropping(), BLENDED) if kind == "recurrent" else (dropping(joint_commands=range(10)), 0)
    bag = rewritten(bag, tmp_path / "commands.mcap", ["/policy/step", "/policy/mode", "/diagnostics"], lost)
    result = on_cpu(bag, policy)
    assert (result.source, result.differing, result.compared > 85) == (ActionSource.COMMANDS, differing, True)
    write_policy(linear(-np.eye(3)), limited(action=POLICIES[kind]()[1].get("action", {})), tmp_path / "other.onnx")
    other = on_cpu(bag, tmp_path / "other.onnx")
    assert (other.differing > 50, other.first_difference.cause) == (True, "unknown")


def test_several_runs_each_start_from_a_reset(tmp_path):
    policy = policy_of("remembering", tmp_path)
    robot = Robot(policy, tmp_path / "run.mcap")
    for _ in range(3):
        robot.walk(1).supervisor.deactivate()
        robot.supervisor.activate()
    result = on_cpu(robot.finish(), policy)
    assert (result.runs, result.compared, result.largest_difference) == (3, len(robot.steps), 0)


@pytest.mark.parametrize("incoming", ["remembering", "stacked"])
def test_each_policy_of_a_swap_replays_its_own_steps_even_if_both_are_one_file(tmp_path, incoming):
    old, new = policy_of("remembering", tmp_path), policy_of(incoming, tmp_path, "new.onnx")
    robot = Robot(old, tmp_path / "run.mcap").walk(1)
    switcher = robot.supervisor.switcher
    switcher.switch_to(switcher.load_slot(new), is_running=True)
    bag = robot.walk(2).finish()
    assert len(robot.steps) > 160
    for policy in (old, new):
        result = on_cpu(bag, policy)
        own = sum(f"policy={result.policy}" in step for step in robot.steps)
        assert (result.compared, result.largest_difference) == (own, 0)
        assert (result.runs, "Steps are left out" in str(result.notes)) == (
            (1, True) if incoming == "stacked" else (2, False)
        )


def test_a_dry_run_replays_and_says_what_it_is(tmp_path):
    bag, policy = recorded("remembering", tmp_path, dry_run=True)
    result = on_cpu(bag, policy)
    assert (result.compared, result.largest_difference, "dry run" in str(result.notes)) == (100, 0, True)


@pytest.mark.parametrize(
    ("kind", "lost", "steps", "compared"),
    [
        ("remembering", {"joint_states": [81]}, 100, 99),
        ("stacked", {"step": [40]}, 99, 96),
        ("stacked", {"step": range(30)}, 70, 67),
        ("remembering", {"step": [40]}, 99, 40),
    ],
)
def test_what_the_recorder_missed_is_no_difference(tmp_path, kind, lost, steps, compared):
    bag, policy = recorded(kind, tmp_path)
    result = on_cpu(rewritten(bag, tmp_path / "holes.mcap", change=dropping(**lost)), policy)
    assert (result.steps, result.compared, result.largest_difference) == (steps, compared, 0)
    assert f"Not compared: {steps - compared} steps" in str(result.notes)


def test_with_nothing_to_compare_the_check_fails(tmp_path, run):
    bag, policy = recorded("recurrent", tmp_path)
    status, text, _ = run(rewritten(bag, tmp_path / "late.mcap", change=dropping(step=[0])), policy)
    assert (status, "No step could be compared" in text) == (1, True)


@pytest.fixture
def fall(tmp_path):
    """A gyro that leaves its range after 2 s, and a tilt that stops the robot half a second later."""
    low, high = [-0.5] * 6 + [-1] * 6, [0.5] * 6 + [1] * 6
    statistics = {"samples": 1, "mean": [0] * 12, "std": [1] * 12, "low": low, "high": high}
    names = {"joint_names": ["$\\bad{$", "_knee", "[red]膝\x1b"]}
    policy = small_policy(tmp_path, statistics=statistics, limits={"tilt": 0.5}, **names)
    robot = Robot(policy, tmp_path / "my bag", guards_off=["frozen"]).walk(2).walk(0.6, gyro=wobble((0, 3, 0)))
    for _ in range(3):
        robot.walk(0.1, orientation=(0, np.sin(0.4), 0, np.cos(0.4)))
    return robot.finish(), policy


def test_a_fall_gives_its_fault_once_the_term_out_of_range_and_a_plot(fall, run):
    imread = pytest.importorskip("matplotlib.image").imread
    before = sorted(fall[0].iterdir())
    status, text, _ = run(*fall, "--json")
    result = json.loads(text)
    [fault], [outside] = result["faults"], result["out_of_range"]
    assert (status, fault["guard"], fault["time"]) == (0, "tilt", pytest.approx(2.69, abs=0.01))
    assert outside == {
        "term": "angular_velocity",
        "spans": [[pytest.approx(2.0, abs=0.15), pytest.approx(2.6, abs=0.1)]],
        "findings": ["term 'angular_velocity' is far outside its training range at y"],
    }
    assert (Path(result["plot"]), sorted(fall[0].iterdir())) == (Path.cwd() / "my bag_replay.png", before)
    # The fault is a red line through all panels, near the right end.
    red, green, blue = imread(result["plot"]).T[:3]
    height = ((red > 0.9) & (green < 0.75) & (np.abs(green - blue) < 0.02)).mean(axis=1)
    assert (height.max() > 0.6, 0.7 < height.argmax() / len(height) < 0.9) == (True, True)


def test_no_plot_goes_into_the_bags_folder(fall, run, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    (bag, policy), before = fall, sorted(fall[0].iterdir())
    (tmp_path / "link").symlink_to(bag)
    for given, plot in [(bag, bag / "a.png"), (next(bag.glob("*.mcap")), bag / "a.png"), (bag, "../link/new/a.png")]:
        status, _, error = run(given, policy, "--plot", plot)
        assert (status, "this would change the bag" in error) == (2, True)
    monkeypatch.chdir(bag)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "here"))
    status, text, _ = run(".", policy)
    [plot] = (tmp_path / "here").glob("*/*.png")
    assert (status, f"Wrote {plot}" in text, "(tilt)" in text, sorted(bag.iterdir())) == (0, True, True, before)


def test_a_fault_outside_of_run_is_still_named_and_drawn(tmp_path, run):
    pytest.importorskip("matplotlib")
    robot = Robot(policy := small_policy(tmp_path), tmp_path / "stop.mcap", start_mode="passive").walk(0.5)
    robot.supervisor.ask("stop")
    status, text, _ = run(robot.walk(0.1).finish(), policy)
    assert (status, "never was in the mode `run`" in text, "Fault at 0.59 s (stop)" in text) == (1, True, True)
    assert Path("stop_replay.png").exists()


def test_without_a_fault_there_is_a_plot_only_on_request(tmp_path, run):
    pytest.importorskip("matplotlib")
    bag, policy = recorded("discrete", tmp_path)
    status, text, _ = run(bag, policy)
    assert (status, "All 100 compared steps agree to 1e-06" in text, list(Path().iterdir())) == (0, True, [])
    assert run(bag, policy, "--until", "1", "--seconds", "0.5")[0] == 0
    assert Path("run_replay.png").read_bytes().startswith(b"\x89PNG")


def test_bad_input_gets_one_message(tmp_path, run):
    bag, policy = recorded("stacked", tmp_path, seconds=0.5)
    (tmp_path / "empty.mcap").touch()
    blind = rewritten(bag, tmp_path / "blind.mcap", ["/policy/step", "/recorded/joint_commands"])
    for arguments, message in [
        ((tmp_path / "empty.mcap", policy), "it is empty"),
        ((policy, policy), "this is no bag"),
        ((bag, shutil.copy(bag, tmp_path / "bag.onnx")), "bag.onnx: "),
        ((bag, small_policy(tmp_path)), "needs a topic such as /imu/data"),
        ((bag, policy_of("stacked", tmp_path, "arm.onnx", joint_names=["a", "b", "hip"])), "has no joint a, b"),
        ((blind, policy), "there are no joint commands"),
        ((bag, policy, "--tolerance", "nan"), "the tolerance is nan"),
        ((bag, policy, "--plot", "plot.pdf"), "ends in .png"),
        ((bag, policy, "--plot", policy / "plot.png"), "cannot be written"),
        ((bag, shutil.copy(policy, "p.png"), "--plot", "p.png"), "is no earlier plot of `replay`"),
        ((bag, policy, "--until", "60"), "it lasts 0.49 s"),
        ((bag, policy, "imu_topik=/imu"), "imu_topic"),
    ]:
        status, text, error = run(*arguments)
        assert (status, text, error.count("\n"), message in error) == (2, "", 1, True), error


def test_records_with_wild_values_give_a_result_or_one_message(tmp_path):
    policy = policy_of("remembering", tmp_path)
    robot = Robot(policy, tmp_path / "run.mcap", exploration_std=0.1).walk(0.3)
    bag, size = robot.finish(), sum(map(len, robot.steps[0].values()))
    random, results = np.random.default_rng(0), []

    def spoil(topic, count, data):
        if topic != "/policy/step" or count % 4 != 3:
            return data
        place = len(data) - 8 * int(random.integers(1, size + 1))
        return data[:place] + struct.pack("<d", random.choice([np.nan, np.inf, -1e300, 1e19, -1])) + data[place + 8 :]

    for _ in range(40):
        try:
            results.append(on_cpu(rewritten(bag, tmp_path / "wild.mcap", change=spoil), policy))
        except InputError as error:
            assert "wild.mcap" in str(error)  # noqa: PT017
    assert {each.reproduced for each in results} == {True, False}
    assert json.dumps([each.to_json() for each in results], allow_nan=False)
