"""`thrust-rl train`."""

import argparse
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from thrust_rl_ros.cli.common import Advance, Outcome, add_subcommand, printable, progress
from thrust_rl_ros.utils.files import expand_path
from thrust_rl_ros.utils.interrupts import uninterrupted

if TYPE_CHECKING:
    from thrust_rl_ros.learn.runner.trainer import Trainer

_WATCH_PERIOD = 0.2


def register(subcommands: Any) -> None:
    """Add the subcommand."""
    summary = (
        "train with PPO, DQN, a teacher or cloning, in simulation or from bags; the same command resumes a stopped run"
    )
    parser = add_subcommand(subcommands, "train", summary, "train walk --robot go2.urdf --out runs/go2", _run)
    parser.add_argument("recipe", help="a YAML file, or a shipped recipe such as walk, climb or cartpole_ppo")
    advice = "changes to the recipe, such as bags=PATH, start=PATH or ppo.epochs=5; see docs/reference.md"
    parser.add_argument("overrides", nargs="*", metavar="key=value", help=advice)
    advice = "the robot's MJCF or URDF model, in place of the recipe's; walk and climb need it"
    parser.add_argument("--robot", metavar="XML", help=advice)
    advice = "the folder for policy.onnx, the checkpoint and the curves; required"
    parser.add_argument("--out", type=expand_path, required=True, metavar="DIR", help=advice)


def _run(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.learn.recipe_file import load_recipe

    overrides = [f"task.robot={arguments.robot}"] * bool(arguments.robot) + arguments.overrides
    recipe = load_recipe(arguments.recipe, overrides)  # Before torch, which takes seconds to load.

    with uninterrupted():
        from thrust_rl_ros.learn.api import result_of, summary_of
        from thrust_rl_ros.learn.runner.trainer import open_trainer

        if recipe.task:
            import mujoco  # noqa: F401  # The trainer would load it where Ctrl-C can strike.

    with open_trainer(recipe, arguments.out) as trainer, _stopping_on_signals(trainer) as signals:
        if trainer.group.rank:
            trainer.train()
            return Outcome(None)
        for note in filter(None, [*trainer.remarks, trainer.note]):
            print(printable(note), file=sys.stderr)
        with progress(recipe.name, recipe.steps) as advance, _watching(trainer, advance):
            trainer.train(_Commentary(trainer))
    finished = trainer.run.progress.finished
    passed = finished and not trainer.run.progress.is_no_better
    return Outcome(result_of(trainer), summary_of(trainer), passed, signals[0] if signals and not finished else 0)


class _Commentary:
    """Prints a line for each validation."""

    def __init__(self, trainer: "Trainer") -> None:
        self._trainer = trainer
        self._validations = trainer.run.progress.validations

    def __call__(self) -> None:
        run = self._trainer.run.progress
        if run.validations != self._validations:
            self._validations = run.validations
            score = self._trainer.registry.values.get("validation_return", float("nan"))
            best = " (best)" if run.best_step == run.steps and not self._trainer.recipe.bag_share else ""
            error = self._trainer.registry.values.get("validation_tracking_error")
            unit = self._trainer.factory.error_unit
            tracking = f", error {error:.3f} {unit}" if unit and error is not None else ""
            print(f"step {run.steps}: validation return {score:.1f}{best}{tracking}", file=sys.stderr)


@contextmanager
def _watching(trainer: "Trainer", advance: Advance) -> Iterator[None]:
    """Show progress, and print each problem once. A thread does, since a stalled trainer cannot speak for itself."""
    said: set[str] = set()
    over = threading.Event()

    def watch() -> None:
        is_over = False
        while not is_over:
            is_over = over.wait(_WATCH_PERIOD)
            doing = "stopping" if trainer.requests.stop.is_set() else trainer.state
            advance(trainer.run.progress.steps, doing)
            for status in trainer.problems():
                if (line := f"{status.level.name} {status.name}: {status.message}") not in said:
                    said.add(line)
                    print(line, file=sys.stderr)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()


@contextmanager
def _stopping_on_signals(trainer: "Trainer") -> Iterator[list[int]]:
    """The first signal stops the run with a checkpoint. A second one of its kind acts as it always does."""
    received: list[int] = []

    def stop(number: int, frame: Any) -> None:
        received.append(number)
        trainer.requests.stop.set()
        # torchrun passes on the signal that the terminal has already sent.
        if trainer.group.count == 1:
            signal.signal(number, previous[number])

    previous = {int(number): signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
