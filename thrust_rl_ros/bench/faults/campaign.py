"""Plays the sequences, on every core, and adds up the verdicts."""

import os
import random
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from thrust_rl_ros.bench.faults.judge import PERIOD
from thrust_rl_ros.bench.faults.kinds import KINDS, UNFIT_POLICIES, Course
from thrust_rl_ros.bench.faults.robot import write_fault_policies
from thrust_rl_ros.bench.faults.switch_judge import FIRST
from thrust_rl_ros.bench.faults.world import World
from thrust_rl_ros.inference.loading import load_policies
from thrust_rl_ros.supervisor.modes import Mode
from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.utils.validation import validate

_FAULTS_IN_A_RUN = 2
_RUNS_IN_A_BATCH = 200
_EXAMPLES = 10
_LONGEST_START = 0.6
NAMES = [*KINDS, *UNFIT_POLICIES]
_COMBINING = [name for name, kind in KINDS.items() if kind.combines and not kind.needs]


@dataclass
class Tally:
    """The counts of a campaign.

    `faults` counts those that struck while the robot moved.
    """

    faults: Counter[str] = field(default_factory=Counter)
    reactions: dict[str, float] = field(default_factory=dict)
    violations: list[str] = field(default_factory=list)
    commands: int = 0

    def note_reaction(self, kind: str, seconds: float) -> None:
        """Keep the slowest."""
        self.reactions[kind] = max(seconds, self.reactions.get(kind, 0.0))


def bench_faults(
    runs: int, seed: int, changes: Mapping[str, Any], on_progress: Callable[[float], None] = lambda runs_done: None
) -> dict[str, Any]:
    """Return the verdict. `changes` are parameters of the supervisor, of which the judge knows nothing."""
    validate(PolicyParameters, dict(changes))
    batches = [range(start, min(start + _RUNS_IN_A_BATCH, runs)) for start in range(0, runs, _RUNS_IN_A_BATCH)]
    total, workers = Tally(), min(len(os.sched_getaffinity(0)), len(batches))
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        write_fault_policies(Path(folder))
        play = partial(_play_batch, Path(folder), seed, changes)
        try:
            for batch, tally in zip(batches, (pool.map if workers > 1 else map)(play, batches), strict=True):
                total.faults += tally.faults
                total.violations += tally.violations
                total.commands += tally.commands
                for kind, seconds in tally.reactions.items():
                    total.note_reaction(kind, seconds)
                on_progress(batch.stop)
        finally:
            pool.shutdown(cancel_futures=True)
    return {
        "runs": runs,
        "seed": seed,
        "violations": len(total.violations),
        "examples": total.violations[:_EXAMPLES],
        "commands": total.commands,
        "faults": {kind: total.faults[kind] for kind in NAMES},
        "control_period_ms": 1e3 * PERIOD,
        "slowest_reaction_ms": {kind: round(1e3 * seconds, 3) for kind, seconds in total.reactions.items()},
    }


def _play_batch(folder: Path, seed: int, changes: Mapping[str, Any], numbers: range) -> Tally:
    *_, tally = play_runs(folder, seed, changes, numbers)
    return tally


def play_runs(folder: Path, seed: int, changes: Mapping[str, Any], numbers: range) -> Iterator[Tally]:
    """Yield the tally so far after each run. `folder` holds the policies of `write_fault_policies`."""
    policies = {name: load_policies(folder / f"{name}.onnx", "cpu") for name in (FIRST, *UNFIT_POLICIES.values())}
    policies["set"] = load_policies(folder / "set.yaml", "cpu")
    tally = Tally()
    for number in numbers:
        # The first fault goes round the kinds, so that even a short campaign has them all.
        generator, names = random.Random(f"{seed} {number}"), [NAMES[number % len(NAMES)]]
        if names[0] in UNFIT_POLICIES:
            world = World(policies[UNFIT_POLICIES[names[0]]], generator, set(), changes)
            tally.faults[names[0]] += 1
            _ask_in_vain(world)
        else:
            names += [] if KINDS[names[0]].is_last else generator.choices(list(KINDS), k=_FAULTS_IN_A_RUN - 1)
            needs = {need for name in names for need in KINDS[name].needs}
            world = World(policies["set" if "set" in needs else FIRST], generator, needs, changes)
            _play(world, names, tally)
        world.deactivate()
        tally.commands += world.judge.commands
        tally.violations += [f"run {number} ({', '.join(names)}): {violation}" for violation in world.judge.violations]
        yield tally


def _ask_in_vain(world: World) -> None:
    world.judge.request("forbid")
    _healthy(world, 2 * PERIOD)
    world.ask(world.generator.choice(("run", "stand")))
    _healthy(world, 3 * PERIOD)


def _play(world: World, names: list[str], tally: Tally) -> None:
    generator, judge = world.generator, world.judge
    _healthy(world, 2 * PERIOD)
    for name in names:
        kind = KINDS[name]
        if not _start(world, "run" in kind.needs):
            judge.violations.append("a healthy robot did not move when asked")
            break
        tally.faults[name] += 1
        courses, reactions = [kind.course(world)], len(judge.reactions)
        if kind.combines and generator.random() < 0.2:
            courses.append(KINDS[generator.choice(_COMBINING)].course(world))
        _suffer(world, courses, may_ask=kind.must_stop and "run" not in kind.needs)
        _healthy(world, generator.uniform(1.5, 3) * PERIOD)
        for seconds in judge.reactions[reactions:]:
            tally.note_reaction(name, seconds)
        if kind.is_last:
            return
        _healthy(world, kind.lingers)
        if kind.must_stop:
            # The cause is gone, but the fault must stand against all but a clear.
            if generator.random() < 0.3:
                world.deactivate()
                world.supervisor.activate()
            world.ask(generator.choice(("run", "stand", "lie")))
            _healthy(world, 2 * PERIOD)
            world.ask("clear")
            _healthy(world, generator.uniform(0, 2) * PERIOD)
    if generator.random() < 0.3:
        _start(world, must_run=False)


def _healthy(world: World, seconds: float) -> None:
    end = world.now + seconds
    while world.now < end:
        world.publish(world.next_sample())


def _start(world: World, must_run: bool) -> bool:
    """Get the robot moving, and leave it anywhere on its way through the modes."""
    generator, give_up_at = world.generator, world.now + _LONGEST_START
    world.ask("run" if must_run else generator.choice(("run", "run", "stand")))
    while not world.judge.is_moving or (must_run and world.supervisor.mode is not Mode.RUN):
        if world.now > give_up_at:
            return False
        world.publish(world.next_sample())
    _healthy(world, generator.uniform(0, 4) * PERIOD)
    if not must_run and generator.random() < 0.4:
        world.ask(generator.choice(("run", "stand", "lie")))
        _healthy(world, generator.uniform(0, 6) * PERIOD)
        if not world.judge.is_moving:
            return _start(world, must_run=True)
    return True


def _suffer(world: World, courses: list[Course], may_ask: bool) -> None:
    for course in courses:
        next(course)
    while courses:
        sample = world.next_sample()
        for course in courses.copy():
            try:
                course.send(sample)
            except StopIteration:
                courses.remove(course)
        world.publish(sample)
        # An impatient operator.
        if may_ask and world.generator.random() < 0.05:
            world.ask(world.generator.choice(("run", "stand", "clear")))
