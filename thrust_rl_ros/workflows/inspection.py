"""A bag's health, and whether it can train a policy."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from thrust_rl_ros.bags.align.alignment import Alignment, align, lacks_for
from thrust_rl_ros.bags.align.clock import Series
from thrust_rl_ros.bags.align.recording import Purpose, Recording
from thrust_rl_ros.bags.align.topics import ROLES
from thrust_rl_ros.bags.read.contents import Messages
from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.contract.commands import safe_command_limits
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.contract.signals import signals_from
from thrust_rl_ros.inference.loading import LoadedPolicy
from thrust_rl_ros.learn.models.onnx_import import is_plain_mlp
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.tasks.bag_dataset import methods_allowed, recorded_signals
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import OnProgress, unreported
from thrust_rl_ros.workflows.improve.recorded import has_odometry, recorded_holds, require_enough
from thrust_rl_ros.workflows.sensor_faults import sensor_faults

_PERIODS_IN_A_GAP = 3
_SENT_ON_CHANGE = ("joint_gains",)


@dataclass(frozen=True)
class TopicHealth:
    """The rate and the gaps of one topic.

    By receive time. A gap is longer than `max_gap` and than three periods, and does not lower the rate.
    """

    type: str
    count: int
    role: str | None
    rate_hz: float | None = None
    gaps: int = 0
    longest_gap_s: float | None = None


@dataclass(frozen=True)
class Training:
    """What a policy gets from the bag, before a recipe's own terminations and time limit.

    `cuts` counts why episodes ended, and `ruled_out` says why a method that one might expect is not among `methods`.
    """

    can_train: bool
    lacks: list[str]
    actions_from: str | None = None
    steps: int = 0
    steps_with_probability: int = 0
    episodes: int = 0
    failures: int = 0
    methods: list[str] = field(default_factory=list)
    signals: list[str] = field(default_factory=list)
    cuts: dict[str, int] = field(default_factory=dict)
    ruled_out: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class BagReport:
    """What `inspect` says of a bag.

    `losses` are those of the files, and `notes` say what had to be assumed.
    """

    storage: str
    files: list[str]
    messages: int
    duration_s: float
    facts: dict[str, str]
    topics: dict[str, TopicHealth]
    joints: list[str]
    losses: list[str]
    notes: list[str]
    training: Training | None


def inspect_bag(
    path: Path,
    settings: BagSettings,
    policy: LoadedPolicy | None = None,
    on_progress: OnProgress = unreported,
) -> BagReport:
    """Describe any bag. With a `policy`, also align it as training would."""
    recording = Recording(path, settings, on_progress, Purpose(policy.runner.spec, policy.robot) if policy else None)
    bag, (roles, doubts) = recording.bag, _roles(recording)
    training, notes = _training(recording, policy) if policy else (None, [])
    if training and not training.can_train:
        doubts = [doubt for doubt in doubts if doubt not in training.lacks]
    with suppress(InputError):  # Without joint states there is no clock to compare the others with.
        _date_sensors(recording, roles)
    received = [topic.received for topic in bag.topics.values() if len(topic.received)]
    ends = [int(end) for times in received for end in (times[0], times[-1])] or [0]
    topics = sorted(bag.topics.items())
    joints = recording.joint_names if "joint_states" in roles.values() else []
    return BagReport(
        storage=bag.storage,
        files=[file.name for file in bag.files],
        messages=sum(map(len, received)),
        duration_s=(max(ends) - min(ends)) / NANOSECONDS,
        facts=bag.facts,
        topics={name: _health(topic, roles.get(name), recording.max_gap) for name, topic in topics},
        joints=joints or list(dict.fromkeys(name for _, topic in topics for name in topic.joint_names)),
        losses=bag.losses,
        notes=[note for note in dict.fromkeys([*doubts, *recording.notes, *notes]) if note not in bag.losses],
        training=training,
    )


def _roles(recording: Recording) -> tuple[dict[str, str], list[str]]:
    """Return each topic's job, and the jobs that several could have. A topic that the user named must be there."""
    roles, doubts = dict[str, str](), []
    for role in ROLES:
        try:
            if topic := recording.topic(role):
                roles.setdefault(topic.name, role)  # A LowState has several.
        except InputError as error:
            if getattr(recording.settings, f"{role}_topic"):
                raise
            doubts.append(_reason(error, recording))
    return roles, doubts


def _date_sensors(recording: Recording, roles: dict[str, str]) -> None:
    """The clock notes what is wrong with their stamps."""
    for name, role in roles.items():
        if role == "joint_states":
            recording.publishers(recording.require_topic(role, "a recording"))
        elif role in ("imu", "odom"):
            recording.series(recording.bag.topics[name])


def _health(topic: Messages, role: str | None, max_gap: int) -> TopicHealth:
    received = topic.received
    intervals = np.diff(received)
    # A topic with few messages, or one that speaks only of changes, has no pace to fall short of.
    if len(intervals) < _PERIODS_IN_A_GAP or role in _SENT_ON_CHANGE or topic.name.endswith("/mode"):
        return TopicHealth(topic.message_type, len(received), role)
    period = min(Series(received, received).period, float(np.quantile(intervals, 0.9, method="lower")))
    is_gap = intervals > max(max_gap, _PERIODS_IN_A_GAP * period)
    seconds = float(intervals[~is_gap].sum()) / NANOSECONDS
    rate = int(np.count_nonzero(~is_gap)) / seconds if seconds else None
    longest = float(intervals.max()) / NANOSECONDS if is_gap.any() else None
    return TopicHealth(topic.message_type, len(received), role, rate, int(is_gap.sum()), longest)


def _training(recording: Recording, policy: LoadedPolicy) -> tuple[Training, list[str]]:
    tables = policy.runner.tables
    reads_imu = not tables.needed_by.keys().isdisjoint(signals_from("imu"))
    try:
        if lacks := lacks_for(recording, tables) or sensor_faults(recording, tables.spec, reads_imu):
            return Training(False, lacks), []
        alignment = align(recording, tables)
    except InputError as error:
        return Training(False, [_reason(error, recording)]), []
    return _summary(recording, alignment, policy), alignment.notes


def _summary(recording: Recording, alignment: Alignment, policy: LoadedPolicy) -> Training:
    parts = alignment.parts
    leads_on, fails = np.hstack([part.leads_on for part in parts]), np.hstack([part.fails for part in parts])
    has_probability = leads_on & np.isfinite(np.hstack([part.behaviour.log_probabilities for part in parts]))
    signals = [recorded_signals(part) for part in parts if part.leads_on.any()]
    methods, ruled_out = _methods(recording, policy, bool(has_probability.any()))
    return Training(
        can_train=bool(methods),
        lacks=[] if methods else ruled_out,
        actions_from=alignment.source,
        steps=int(leads_on.sum()),
        steps_with_probability=int(has_probability.sum()),
        episodes=int(np.count_nonzero(leads_on & ~np.roll(leads_on, -1))),
        failures=int(fails.sum()),
        methods=methods,
        signals=[name for name in signals[0] if all(name in each for each in signals)],
        cuts=dict(sum((part.cuts for part in parts), Counter[str]()).most_common()),
        ruled_out=ruled_out,
    )


def _methods(recording: Recording, policy: LoadedPolicy, has_probabilities: bool) -> tuple[list[str], list[str]]:
    """Return the methods that will work, and why others will not."""
    tables, ruled_out = policy.runner.tables, []
    is_plain = is_plain_mlp(read_policy(policy.path).network.graph)
    methods = methods_allowed(has_probabilities and is_plain, bool(tables.spec.action.table), recording.has_commands)
    if tables.command.kind != "velocity" or tables.extras or len(tables.history_index) > 1:
        methods = [method for method in methods if "calibrate" in method]
        ruled_out.append(
            "`thrust-rl train` takes only a velocity command, a robot's own sensors and a network of one input."
        )
    elif not is_plain:
        ruled_out.append(
            "`thrust-rl train start=` takes only a plain perceptron with tanh, relu or elu, and this is none."
        )
    if "command" in tables.needed_by and tables.command.kind == "velocity" and "orientation" in tables.needed_by:
        if why := _why_no_improvement(recording, policy):
            ruled_out.append(f"`thrust-rl improve` would refuse it: {why}")
        else:
            methods.insert(0, "`thrust-rl improve`")
    return methods, ruled_out


def _why_no_improvement(recording: Recording, policy: LoadedPolicy) -> str:
    tables = policy.runner.tables
    if tables.extras:
        return "the policy reads a signal that the simulator lacks."
    odometry = has_odometry(recording)
    legs = None if odometry else policy.robot
    if not odometry and not (legs and legs.feet):
        return "it has no odometry, and the policy's file knows no legs. Run `thrust-rl check`, or record /odom."
    try:
        recording.command_times(tables.spec.joint_names)
        limits = safe_command_limits(tables.command, policy.simulation)
        require_enough(
            recorded_holds(recording, tables.spec.joint_names, legs, limits, policy.digest), [recording.path]
        )
    except InputError as error:
        return _reason(error, recording)
    return ""


def _reason(error: InputError, recording: Recording) -> str:
    return str(error).removeprefix(f"{recording.path}: ")
