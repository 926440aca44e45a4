"""Recordings as a training set: rewards, episodes, and a split by episode."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from thrust_rl_ros.bags.align.alignment import Aligned, align
from thrust_rl_ros.bags.align.recording import Purpose, Recording
from thrust_rl_ros.bags.align.selection import fetch
from thrust_rl_ros.bags.align.steps import run_starts
from thrust_rl_ros.bags.align.topics import named_topic, what_it_has
from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.contract.evidence import RobotFacts
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.signals import recordable_signals, sensed_signals
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.tasks.reward_manager import RewardManager
from thrust_rl_ros.tasks.spec import TaskSpec
from thrust_rl_ros.utils.errors import InputError, error_context
from thrust_rl_ros.utils.types import Array

_REWARD_TYPES = tuple(f"std_msgs/msg/{name}" for name in ("Float64", "Float32", "Int32", "Int64"))


@dataclass(frozen=True)
class BagDataset:
    """One row for each step. Where a row is `valid`, it and the next are a transition.

    `first` is the row at which a row's history begins. `actions` has one column, the row, for a table.
    `log_probabilities`, `intended` and `spread` are those of bags.behaviour.
    """

    frames: Array
    privileged: Array
    first: Array
    actions: Array
    log_probabilities: Array
    intended: Array
    spread: Array
    rewards: Array
    reward_terms: Array
    valid: Array
    terminated: Array
    notes: list[str]

    def episodes(self, valid: Array, longest: int) -> tuple[Array, Array]:
        """Return the rows that are `valid`, and which of them end an episode. None is longer than `longest`."""
        rows = np.flatnonzero(valid)
        ends = self.terminated[rows] | (np.diff(rows, append=-1) != 1)
        age = np.arange(len(rows)) - run_starts(np.roll(ends, 1))
        return rows, ends | (age % longest == longest - 1)


def split_by_episode(ends: Array, share: float, seed: int) -> Array:
    """Return which steps are held out: whole episodes, as near to that share of the steps as they come.

    It is never twice the share, so of a few long episodes none may be held out.
    """
    episode = np.cumsum(ends) - ends
    lengths, wanted = np.bincount(episode), min(share, 0.5) * len(ends)
    order = np.random.default_rng(seed).permutation(len(lengths))
    order = order[lengths[order] < 2 * wanted]
    is_held = np.zeros(len(lengths), dtype=bool)
    is_held[order] = np.cumsum(lengths[order]) - lengths[order] / 2 < wanted
    held: Array = is_held[episode]
    return held


def read_bag_dataset(
    bags: Sequence[Path],
    settings: BagSettings,
    tables: ObservationTables,
    task: TaskSpec | None,
    reward_topic: str | None = None,
    robot: RobotFacts | None = None,
) -> BagDataset:
    """Align and score the bags. Without a task there are no rewards, which is enough for cloning.

    The legs of `robot` give the base's velocity where a bag has no odometry.
    """
    # Rewards that come from a topic need no signals.
    scored = task.model_copy(update={"rewards": {}}) if task and reward_topic else task
    reward_manager = RewardManager(scored, tables.spec) if scored else None
    columns: list[dict[str, Array]] = []
    notes: list[str] = []
    for path in bags:
        recording = Recording(path, settings, purpose=Purpose(tables.spec, robot))
        alignment = align(recording, tables)
        for part in alignment.parts:
            with error_context(path):
                own = _columns(part, reward_manager, task.privileged if task else [], what_it_has(recording.bag))
                if task and reward_topic:
                    own["rewards"] = _rewards_from_topic(recording, reward_topic, part.times, tables.spec.control_dt)
                    own["valid"] &= np.isfinite(own["rewards"])
            own["first"] += sum(len(each["first"]) for each in columns)
            columns.append(own)
        notes += [f"{path.name}: {note.removeprefix(f'{path.name}: ')}" for note in alignment.notes]
        del recording, alignment
    joined = {name: np.concatenate([own.pop(name) for own in columns]) for name in list(columns[0])}
    if not joined["valid"].any():
        raise InputError(
            "every recorded step meets one of the recipe's terminations, or lacks a signal of its rewards. "
            "Check them, and the IMU's mounting, against `thrust-rl replay`."
        )
    return BagDataset(**joined, notes=notes)


def methods_allowed(has_probabilities: bool, has_table: bool, has_commands: bool = True) -> list[str]:
    """Return the ways in which a policy can learn from a log."""
    methods = ["PPO on the bags"] * has_probabilities + ["DQN"] * has_table
    methods += ["cloning (algorithm=bc)", "cloning as PPO's start (from_bags.share=0)"]
    return methods + ["`thrust-rl calibrate`"] * has_commands


def recorded_signals(part: Aligned) -> list[str]:
    """Return the signals that rewards can read."""
    return [name for name in recordable_signals() if name in part.signals and np.isfinite(part.signals[name]).any()]


def _columns(
    part: Aligned, reward_manager: RewardManager | None, privileged: list[str], topics: str
) -> dict[str, Array]:
    count = len(part.frames)
    valid, terminated = part.leads_on.copy(), part.fails.copy()
    rewards, terms, seen = (np.zeros(shape, np.float32) for shape in ([count], [count, 0], [count, 0]))
    if reward_manager:
        recorded = recorded_signals(part)
        if lacks := [
            f"{reader} needs '{name}'" for name, reader in reward_manager.needs.items() if name not in recorded
        ]:
            raise InputError(
                f"it lacks a signal: {'; '.join(lacks)}. Its signals are {', '.join(recorded)}. {topics} "
                "Remove what needs the signal, or record it."
            )
        with np.errstate(all="ignore"):
            signals = reward_manager.derive(part.signals)
            score = reward_manager(signals)
            seen = np.concatenate([seen, *(signals[name] for name in privileged)], axis=1, dtype=np.float32)
            # A step is rewarded for the state that it leads to.
            rewards, terms = (np.roll(each.astype(np.float32), -1, axis=0) for each in (score.reward, score.terms.T))
        is_seen = np.asarray(np.isfinite(seen).all(axis=1))
        # A termination whose sensor has a gap would pass for no failure.
        for name in reward_manager.needs.keys() & set(sensed_signals()):
            is_seen &= np.isfinite(signals[name]).any(axis=1)
        valid &= np.isfinite(rewards) & np.isfinite(terms).all(axis=1)
        valid &= is_seen & np.roll(is_seen, -1) & ~score.terminated
        terminated |= np.roll(score.terminated, -1)
    numbers = {"privileged": seen, "actions": part.taken, "rewards": rewards, "reward_terms": terms}
    numbers |= part.behaviour._asdict()
    flags = {"first": run_starts(part.begins), "valid": valid, "terminated": terminated & valid}
    return {"frames": part.frames} | flags | {name: values.astype(np.float32) for name, values in numbers.items()}


def _rewards_from_topic(recording: Recording, name: str, times: Array, period: float) -> Array:
    """Sum the messages from each step to the next. One that comes with a step's sample counts for the step before."""
    topic = named_topic(recording.bag, name, _REWARD_TYPES, "reward_topic")
    series = recording.series(topic, is_sensor=False)
    values = fetch(recording.bag, {topic.name: series.rows})[topic.name].values("data", series.rows)[:, 0]
    edges = np.searchsorted(series.times, times + round(period * NANOSECONDS / 4), side="right")
    is_finite = np.isfinite(values)
    sums, flaws = (np.append(0, np.cumsum(each))[edges] for each in (np.where(is_finite, values, 0), ~is_finite))
    return np.where(np.diff(flaws, append=0) == 0, np.diff(sums, append=0), np.nan).astype(np.float32)
