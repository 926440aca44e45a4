"""The training loop. The command and the node both run this."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import torch

from thrust_rl_ros.learn.distributed import ProcessGroup, StoppedError, join_process_group
from thrust_rl_ros.learn.envs.factory import make_env_factory
from thrust_rl_ros.learn.envs.teacher import with_teachers_contract
from thrust_rl_ros.learn.envs.vec_env import StepReport
from thrust_rl_ros.learn.metrics import alarms
from thrust_rl_ros.learn.metrics.built_in import built_in_metrics, episode_event, step_event
from thrust_rl_ros.learn.metrics.curves import START, Curves
from thrust_rl_ros.learn.metrics.episode_order import EpisodeOrder
from thrust_rl_ros.learn.metrics.registry import Metric, MetricRegistry, Stream
from thrust_rl_ros.learn.models.base import Policy
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.runner.evaluation import FinalScore, compare, evaluate, final_score, verdict
from thrust_rl_ros.learn.runner.export import export_run, is_exported
from thrust_rl_ros.learn.runner.run_folder import RunFolder, difference_between, write_checkpoint
from thrust_rl_ros.learn.runner.training_state import TrainingState, mean_return
from thrust_rl_ros.learn.runner.warm_start import with_start_defaults
from thrust_rl_ros.learn.seeding import derive_seed
from thrust_rl_ros.learn.storage.rollout import collect
from thrust_rl_ros.utils.errors import InputError, one_line
from thrust_rl_ros.utils.files import write_atomically
from thrust_rl_ros.utils.plugins import load_plugin
from thrust_rl_ros.utils.status import Level, Status

_SECONDS_BETWEEN_CHECKPOINTS = 60.0
_SECONDS_BETWEEN_PICTURES = 120.0
_POINTS_ON_A_CURVE = 250
_FAILED_ROLLOUTS_BORNE = 20
_TRAINING = (Stream.TRAINING_STEP, Stream.ENVIRONMENT_STEP, Stream.EPISODE_END)
_VALIDATION = (Stream.VALIDATION_ENVIRONMENT_STEP, Stream.VALIDATION_EPISODE_END)


class Requests:
    """Flags that pause, save or stop a run. Set them from any thread; they are met between two updates.

    The trainer clears `save` when it begins to write.
    """

    def __init__(self) -> None:
        self.pause, self.save, self.stop = threading.Event(), threading.Event(), threading.Event()


class Trainer:
    """One run in one folder. Make it with `open_trainer`. `state` and `statuses` may be read from any thread."""

    def __init__(self, recipe: Recipe, folder: RunFolder, group: ProcessGroup, metrics: Iterable[Metric]) -> None:
        self.recipe, self.folder, self.group = recipe, folder, group
        self.requests = Requests()
        self.factory = make_env_factory(recipe)
        installed = [load_plugin("metrics", name) for name in recipe.metrics]
        (first_recipe, first_digest), *others = group.gather((recipe, self.factory.digest + self.factory.asset_digest))
        for other, digest in others:
            difference = difference_between(first_recipe, other)
            if difference or digest != first_digest:
                difference = difference or "robot file differs"
                raise InputError(f"one process has another run, whose {difference}. Give all the same files.")
        self.run = TrainingState(recipe, self.factory, group)
        if len(set(group.gather(self.run.digest))) > 1:
            raise InputError("one process has another start. Give all the same files.")
        self.registry = MetricRegistry()
        for metric in (*built_in_metrics(self.run.metrics(), self.factory), *installed, *metrics):
            self.registry.register(metric)
        self.state, self.note = "starting", ""
        self.remarks = [
            *self.factory.notes,
            *recipe.notes,
            *([f"All of it is in {folder.recipe}, to copy and edit."] if recipe.notes else []),
            *self.run.safeguards.notes,
            *(self.run.bags.notes if self.run.bags else []),
        ]
        self.saves_begun = self.saves_done = 0
        self._curves: Curves | None = None
        self._failed_rollouts = 0
        self._episode_order = EpisodeOrder(recipe.num_envs)
        self._seconds_a_step: float | None = None
        self._last_step = self._last_save = self._last_picture = time.monotonic()
        self._resume()
        self.saved_step = self.run.progress.steps

    def train(self, on_update: Callable[[], None] = lambda: None) -> None:
        """Train until the run is finished or asked to stop. `on_update` is called after each update."""
        progress, is_writer = self.run.progress, self.group.rank == 0
        if (
            is_writer
            and progress.best_step is not None
            and not (progress.finished and is_exported(self.run, self.folder))
        ):
            self._export()  # The run may have been killed between its checkpoint and its export.
        if not progress.finished:
            if is_writer:
                self._curves = Curves(self.registry, self.folder.events, self.run.points, progress.steps)
            try:
                with suppress(StoppedError):
                    self._loop(on_update)
                self._save()
                if self._curves:
                    if progress.finished:
                        self._export()
                    self._curves.draw(self.folder.curves)
            finally:
                if self._curves:
                    self._curves.close()
        self.state = "finished" if progress.finished else "stopped"

    def statuses(self) -> list[Status]:
        """Return the run's report."""
        progress = self.run.progress
        facts: dict[str, object] = {"recipe": self.recipe.name, "folder": self.folder.path, "device": self.group.device}
        facts |= {"steps": progress.steps, "total_steps": self.recipe.steps, "checkpoint_step": self.saved_step}
        facts |= {"best_step": progress.best_step, "best_validation_return": progress.validation_return}
        facts |= {"test_return": progress.test_return, "test_error": progress.test_error, "note": self.note or None}
        if self._seconds_a_step is not None and self.state not in ("finished", "stopped"):
            facts["seconds_left"] = math.ceil(self._seconds_a_step * max(self.recipe.steps - progress.steps, 0))
        run = Status("Run", Level.OK, self.state, {key: value for key, value in facts.items() if value is not None})
        return [run, *alarms.stream_statuses(self.registry), *self._alarms(), *self._input_statuses()]

    def problems(self) -> list[Status]:
        """Return the statuses that are not OK."""
        return [status for status in self.statuses() if status.level != Level.OK]

    def _alarms(self) -> list[Status]:
        last_step = max(self._last_step, self.run.learner.optimiser.last_step)
        idle = 0.0 if self.state in ("paused", "finished", "stopped") else time.monotonic() - last_step
        return [
            *alarms.learning_statuses(self.registry.values, self.recipe.alarms),
            alarms.progress_status(idle, self.run.progress.worse_validations, self.recipe.alarms),
            alarms.updates_status(self.run.learner.optimiser.skipped, self._failed_rollouts),
        ]

    def _input_statuses(self) -> list[Status]:
        statuses = []
        if warning := self.run.safeguards.warning:
            statuses.append(Status("Safeguards", Level.WARN, warning, {}))
        if self.run.bags:
            *notes, summary = self.run.bags.notes
            statuses.append(Status("Bags", Level.OK, summary, {f"note_{n}": note for n, note in enumerate(notes, 1)}))
        if comparison := self.run.progress.comparison:
            level, text = (
                Level.OK if comparison["is_better"] else Level.WARN,
                verdict(comparison, self.recipe.bag_share > 0),
            )
            statuses.append(Status("Comparison", level, text.partition(". ")[0], dict(comparison)))
        return statuses

    def _resume(self) -> None:
        state = self.group.from_writer(
            lambda: self.folder.claim(self.recipe, self.run.digest, self.factory.asset_digest)
        )
        if state is not None:
            try:
                seamless = self.run.restore(state)
            except (LookupError, RuntimeError, TypeError) as error:
                raise InputError(
                    f"{self.folder.checkpoint} does not fit this run: {one_line(error)}. "
                    "If the environment has changed, train in a new folder."
                ) from None
            self.note = f"resumed at step {self.run.progress.steps}{'' if seamless else ', with new episodes'}"

    def _loop(self, on_update: Callable[[], None]) -> None:
        progress, recipe = self.run.progress, self.recipe
        if self.run.bags and recipe.scores_bags and recipe.bag_share == 1:
            for report in self.run.bags.training.reports():
                self._on_step(report)
        if self.run.start and f"{START}return" not in self.run.points:
            self._score_start()
        first_step, seconds = progress.steps, 0.0
        while self._meet_requests():
            began = time.monotonic()
            due = min(progress.steps, recipe.steps) * recipe.validation.times // recipe.steps
            if recipe.clones_first and not progress.cloned:
                self._clone()
            elif due > progress.validations:
                self._validate(due)
            elif progress.steps < recipe.steps:
                self._update()
            else:
                self._test()
                return
            seconds += time.monotonic() - began
            self._seconds_a_step = seconds / (progress.steps - first_step) if progress.steps > first_step else None
            on_update()

    def _meet_requests(self) -> bool:
        """Save and pause as any rank is asked to, and return whether to go on."""
        requests = self.requests
        while True:
            overdue = time.monotonic() - self._last_save > _SECONDS_BETWEEN_CHECKPOINTS and self.state != "paused"
            asked = [requests.stop.is_set(), requests.save.is_set() or overdue, requests.pause.is_set()]
            stop, save, pause = self.group.agree([float(flag) for flag in asked], "MAX")
            if save and not stop:
                self._save()
            self._last_step = time.monotonic()
            if stop or not pause:
                self.state = "training"
                return not stop
            self.state = "paused"
            time.sleep(0.02)

    def _clone(self) -> None:
        def on_update(metrics: dict[str, float]) -> None:
            self._keep_evaluating()
            self.registry.update(Stream.TRAINING_STEP, metrics)

        self.state = "cloning"
        with torch_threads(self.recipe.threads):
            self.run.clone(on_update)

    def _update(self) -> None:
        progress, learner, rollout = self.run.progress, self.run.learner, None
        optimiser = learner.optimiser
        started, share = time.perf_counter(), progress.steps / self.recipe.steps
        length, taken, skipped = self.recipe.learning.rollout_steps, optimiser.taken, optimiser.skipped
        if self.recipe.bag_share < 1:
            act = partial(learner.act, progress=share)
            rollout = collect(self.run.environments, act, length, self._on_rollout_step, learner.after_step)
        with torch_threads(self.recipe.threads):
            metrics = learner.update(rollout, share)
        steps, seconds = length * self.recipe.num_envs * self.group.count, time.perf_counter() - started
        progress.steps += steps
        progress.seconds += seconds
        metrics |= {"steps": progress.steps, "steps_per_second": steps / seconds}
        metrics |= {"learning_rate": optimiser.learning_rate, "skipped_updates": optimiser.skipped}
        self.registry.update(Stream.TRAINING_STEP, metrics)
        if self._curves and int(progress.steps / self.recipe.steps * _POINTS_ON_A_CURVE) > share * _POINTS_ON_A_CURVE:
            self._curves.record(progress.steps, _TRAINING)

        failed = optimiser.taken == taken and optimiser.skipped > skipped
        self._failed_rollouts = self._failed_rollouts + 1 if failed else 0
        if self._failed_rollouts >= _FAILED_ROLLOUTS_BORNE:
            raise _never_finite(f"{_FAILED_ROLLOUTS_BORNE} rollouts in a row gave no finite loss")

    def _validate(self, number: int) -> None:
        self.state = "validating"
        score = self.group.from_writer(self._validation_score)
        self.run.progress.validations = number
        is_best = self.run.note_validation(score)
        self._save()
        if self._curves:
            if is_best:
                self._export()
            if time.monotonic() - self._last_picture > _SECONDS_BETWEEN_PICTURES:
                self._curves.draw(self.folder.curves)
                self._last_picture = time.monotonic()

    def _score_start(self) -> None:
        """Validate the start, for a mark on the curves."""
        start, seed = self.run.start, derive_seed(self.recipe.seed, "validation")
        assert start is not None
        self.state, count = "validating", self.recipe.validation.episodes
        score = self.group.from_writer(
            lambda: final_score(start.policy, self.factory, count, seed, self._keep_evaluating)
        )
        self.run.points[f"{START}return"] = [(0, mean_return(score.episodes))]
        if score.error is not None:
            self.run.points[f"{START}tracking_error"] = [(0, score.error)]

    def _validation_score(self) -> float:
        def on_step(report: StepReport) -> None:
            self._keep_evaluating()
            self.registry.update(Stream.VALIDATION_ENVIRONMENT_STEP, step_event(report))

        self.registry.begin_validation()
        seed, count = derive_seed(self.recipe.seed, "validation"), self.recipe.validation.episodes
        episodes = evaluate(self.run.learner.policy, self.factory, count, seed, on_step)
        for episode in episodes:
            self.registry.update(Stream.VALIDATION_EPISODE_END, episode_event(episode))
        assert self._curves is not None
        self._curves.record(self.run.progress.steps, _VALIDATION)
        return mean_return(episodes)

    def _test(self) -> None:
        """Score the best policy on episodes that had no part in choosing it."""
        if self.run.progress.best_step is None:
            raise _never_finite("no validation gave a finite return")
        self.state = "testing"
        score = self._test_score(self.run.best)
        if self.run.start:
            old = self._test_score(self.run.start.policy)
            self.run.progress.comparison = compare(
                old.episodes, score.episodes, ends_are_failures=self.factory.is_robot
            )
            if not self.run.progress.comparison["is_better"]:
                if self.group.rank == 0:
                    self._export()
                self.run.keep_start()
                score = old
        if self.factory.task and self.group.rank == 0:
            self._animate(score.error)
        self.run.progress.note_test(*score)

    def _animate(self, error: float | None) -> None:
        from thrust_rl_ros.learn.runner.animation import animation  # Only a robot's run has MuJoCo.

        title = self.recipe.name + ("" if error is None else f": mean error {error:.3f} {self.factory.error_unit}")
        seed = derive_seed(self.recipe.seed, "animation")
        write_atomically(self.folder.animation, animation(self.run.best, self.factory, seed, title))

    def _test_score(self, policy: Policy) -> FinalScore:
        seed, count = derive_seed(self.recipe.seed, "test"), self.recipe.validation.test_episodes
        return self.group.from_writer(lambda: final_score(policy, self.factory, count, seed, self._keep_evaluating))

    def _keep_evaluating(self) -> None:
        self._last_step = time.monotonic()
        if self.requests.stop.is_set():
            raise StoppedError  # The evaluation is done again when the run resumes.

    def _on_rollout_step(self, report: StepReport) -> None:
        self._on_step(report._replace(episodes=self._episode_order.after_step(report.episodes)))

    def _on_step(self, report: StepReport) -> None:
        self._last_step = time.monotonic()
        self.registry.update(Stream.ENVIRONMENT_STEP, step_event(report))
        for episode in report.episodes:
            self.registry.update(Stream.EPISODE_END, episode_event(episode))

    def _save(self) -> None:
        self.requests.save.clear()
        self.saves_begun += 1
        state = self.run.state()
        self.group.from_writer(lambda: write_checkpoint(self.folder.checkpoint, state))
        self.saved_step, self._last_save = self.run.progress.steps, time.monotonic()
        self.saves_done += 1

    def _export(self) -> None:
        export_run(self.run, self.factory, self.folder)


@contextmanager
def open_trainer(recipe: Recipe, out: Path, metrics: Iterable[Metric] = ()) -> Iterator[Trainer]:
    """Check the recipe against its environment and the folder, and resume the folder's run if it has one."""
    with ExitStack() as stack:
        # Outside an update, torch's idle threads would spin on the cores that the physics needs.
        stack.enter_context(torch_threads(1))
        whole, folder = with_teachers_contract(with_start_defaults(recipe)), RunFolder(out)
        stack.callback(folder.release)
        trainer = Trainer(whole, folder, stack.enter_context(join_process_group(recipe.device)), metrics)
        stack.callback(trainer.run.environments.close)
        if (
            recipe.task
            and whole.task
            and "observation" in recipe.task.policy
            and recipe.task.policy != whole.task.policy
        ):
            note = "The contract is the start's, and not the recipe's task.policy."
            if recipe.teacher:
                note = (
                    "The student has the recipe's observation. Its joints, gains, action and clock are the teacher's."
                )
            trainer.remarks.insert(0, note)
        yield trainer


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Let torch use that many threads for a while."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _never_finite(what: str) -> InputError:
    return InputError(f"{what}, so training ends. Check the environment's rewards and observations for NaN.")
