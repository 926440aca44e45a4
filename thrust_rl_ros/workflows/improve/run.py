"""From a policy, its recordings and a model to a better policy, or to the reason why there is none."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from thrust_rl_ros.bags.align.recording import Purpose, Recording
from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.inference.reference import policy_bytes
from thrust_rl_ros.sim.backends.mujoco_cpu import batch_class, usable_cores
from thrust_rl_ros.sim.physics import Physics
from thrust_rl_ros.utils.errors import InputError, explaining_missing_extras
from thrust_rl_ros.utils.files import write_atomically
from thrust_rl_ros.utils.interrupts import uninterrupted
from thrust_rl_ros.utils.types import OnProgress, unreported
from thrust_rl_ros.workflows.calibration.commands import Gains
from thrust_rl_ros.workflows.calibration.identification import identify
from thrust_rl_ros.workflows.calibration.model_file import calibrated_xml, signed
from thrust_rl_ros.workflows.calibration.parameters import Parameter
from thrust_rl_ros.workflows.calibration.posterior import Posterior
from thrust_rl_ros.workflows.calibration.result import Calibration
from thrust_rl_ros.workflows.improve.adaptation import Adaptation
from thrust_rl_ros.workflows.improve.compensation import Search, compensate, cost
from thrust_rl_ros.workflows.improve.findings import changes, findings
from thrust_rl_ros.workflows.improve.holds import HOLDS_IN_A_RUN, Holds
from thrust_rl_ros.workflows.improve.judgement import Judgement, judge
from thrust_rl_ros.workflows.improve.outputs import Outputs, checked_outputs
from thrust_rl_ros.workflows.improve.recorded import has_odometry, recorded_holds, require_enough, shows_gains
from thrust_rl_ros.workflows.improve.report import animate, report_html
from thrust_rl_ros.workflows.improve.reproduction import Reproduction, reproduce
from thrust_rl_ros.workflows.improve.result import Improvement
from thrust_rl_ros.workflows.improve.simulation import HOLD_SECONDS, STEPS_PER_UPDATE, Loop, Simulation
from thrust_rl_ros.workflows.improve.stages import Stages
from thrust_rl_ros.workflows.improve.stored_array import StoredArray
from thrust_rl_ros.workflows.improve.supervised import try_supervised
from thrust_rl_ros.workflows.improve.verdict import TrackingScore, why_no_gain
from thrust_rl_ros.workflows.improve.walker import Walker, load_walker
from thrust_rl_ros.workflows.sensor_faults import sensor_faults

# Gets a stage's name, and the planar error (m/s) and that of the yaw rate (rad/s) after it.
OnError = Callable[[str, Sequence[float]], None]

_ENOUGH = 1 / 3  # Of the old error. Below this, fine-tuning would only fit the model's own errors.
_MORE_COMMANDS = "Record ten minutes on level ground, in all directions, and hold each command for three seconds."


@dataclass(frozen=True)
class Effort:
    """How many clips are fitted, how many robots each trial has, and how often the residual is updated."""

    clips: int
    robots: int
    updates: int


FULL, QUICK = Effort(192, 64, 150), Effort(72, 32, 0)


@dataclass(frozen=True)
class _Fitted:
    parameters: list[Parameter]
    values: StoredArray
    covariance: StoredArray
    calibration: Calibration


def improve(
    policy: Path,
    bags: Sequence[Path],
    robot: Path,
    out: Path,
    *,
    settings: BagSettings | None = None,
    effort: Effort = FULL,
    seed: int = 0,
    threads: int = 0,
    on_progress: OnProgress = unreported,
    on_error: OnError = lambda stage, errors: None,
) -> Improvement:
    """Write the fitted model and a report beside `out`, and the new policy there if it is clearly better."""
    walker, settings = load_walker(policy, robot), settings or BagSettings()
    outputs = checked_outputs(out, walker, bags)
    with uninterrupted(), explaining_missing_extras():  # What is missing is named before the wait.
        batch_class()
        if effort.updates:
            import torch  # noqa: F401
    calibrated_xml(walker.robot, Physics.of(walker.robot), out.parent)
    weights = {"reading": 2.0, "calibrating": 30, "reproducing": 3, "compensating": 35}
    weights |= {"fine-tuning": 30 * bool(effort.updates), "judging": 12, "trying the old gains": 1, "judging again": 1}
    weights["checking"] = 6
    stages = Stages(outputs.progress, _key(walker, bags, settings, effort, seed), weights, on_progress)
    purpose = Purpose(walker.file.spec, walker.record.robot)
    recordings = [Recording(bag, settings, lambda share, _: stages.advance(0.0), purpose) for bag in bags]
    result = _ImprovingRun(
        walker, recordings, outputs, stages, effort, seed, threads or usable_cores(), on_error
    ).result()
    stages.finish()
    return result


@dataclass
class _ImprovingRun:
    walker: Walker
    recordings: list[Recording]
    outputs: Outputs
    stages: Stages
    effort: Effort
    seed: int
    threads: int
    on_error: OnError

    def result(self) -> Improvement:
        walker, outputs, stages, recorded = self.walker, self.outputs, self.stages, self._read()
        self.on_error("recorded", recorded.mean_errors.tolist())
        fitted = stages.kept("calibrating", _Fitted, self._calibrate)
        posterior = Posterior(walker.robot, fitted.parameters, fitted.values, fitted.covariance)
        model = calibrated_xml(walker.robot, posterior.best, outputs.model.parent)
        write_atomically(outputs.model, signed(model, walker.robot.path, outputs.policy))
        physics = posterior.draw(self.effort.robots, self._random(0))
        work = partial(reproduce, self._simulation, walker.policy, physics, recorded)
        reproduction = stages.kept("reproducing", Reproduction, work, self._steps(1))
        self.on_error("reproduced", reproduction.simulated)
        notes = [*fitted.calibration.notes, *(note for each in self.recordings for note in each.notes)]
        if not (sets_gains := all(shows_gains(each, walker.file.spec.joint_names) for each in self.recordings)):
            notes.append("No gains were recorded, so the driver may have its own, and kp and kd stay as they are.")
        result = Improvement(
            policy=None,
            model=str(outputs.model),
            report=str(outputs.report),
            verdict=f"NO gain is claimed, as the fitted model does not walk like the robot: {reproduction.failure}.",
            advice=f"Check that the recordings are of this policy, and the model of this robot. {_MORE_COMMANDS}",
            findings=findings(walker, fitted.calibration.parameters),
            changes=[],
            notes=[*dict.fromkeys(notes), *["It went on from where an earlier run stopped."] * bool(stages.resumed)],
            recorded=TrackingScore.of(recorded),
            reproduction=reproduction,
            comparison=None,
            calibration=replace(fitted.calibration, model=str(outputs.model)),
        )
        if reproduction.failure:
            write_atomically(outputs.report, report_html(walker, result, {"recorded": recorded}, None))
            return result
        simulation = replace(self._simulation, physics_dt=reproduction.physics_dt)
        search = Search(
            walker, simulation, posterior, reproduction, recorded.upright().commands, self.effort.robots, sets_gains
        )
        return self._judged(search, self._adapt(search), result)

    @cached_property
    def _simulation(self) -> Simulation:
        lacking = [each.path for each in self.recordings if not has_odometry(each)]
        if lacking and not self.walker.legs:
            raise InputError(
                f"{lacking[0]}: it has no odometry, and this robot has no legs to estimate it from. Record /odom."
            )
        return Simulation(self.walker.robot, self.walker.legs if lacking else None, self.threads, self.stages.step)

    def _read(self) -> Holds:
        walker, spec, parts = self.walker, self.walker.file.spec, []
        for count, recording in enumerate(self.recordings):
            self.stages.advance(count / len(self.recordings))
            recording.require(spec.joint_names, dict.fromkeys(("orientation", "angular_velocity"), "`improve`"))
            if faults := sensor_faults(recording, spec):
                raise InputError(f"{recording.path}: {' '.join(faults)}")
            legs, limits = self._simulation.legs, walker.command_limits
            parts.append(recorded_holds(recording, spec.joint_names, legs, limits, walker.file.digest))
        holds = Holds(
            np.concatenate([part.commands for part in parts]), np.concatenate([part.velocities for part in parts])
        )
        require_enough(holds, [recording.path for recording in self.recordings])
        return holds

    def _calibrate(self) -> _Fitted:
        gains = Gains(self.walker.subject.path)
        found = identify(
            self.recordings, self.walker.robot, gains, self.effort.clips, self.seed, self.threads, self.stages.advance
        )
        notes = [note for note in found.calibration.notes if note in self.walker.robot.notes]
        posterior = found.posterior
        return _Fitted(
            posterior.parameters, posterior.values, posterior.covariance, replace(found.calibration, notes=notes)
        )

    def _adapt(self, search: Search) -> Adaptation:
        adaptation = self.stages.kept(
            "compensating", Adaptation, lambda: compensate(search, self._random(1)), self._steps(14)
        )
        if not self.effort.updates:
            return adaptation
        work = partial(self._fine_tune, search, adaptation)
        return self.stages.kept(
            "fine-tuning", Adaptation, work, self._steps(4) + STEPS_PER_UPDATE * self.effort.updates
        )

    def _fine_tune(self, search: Search, start: Adaptation) -> Adaptation:
        """The residual is kept only if it clearly helps, on robots that it was not trained on."""
        from thrust_rl_ros.workflows.improve.fine_tuning import fine_tune

        random = self._random(2)
        physics, commands = search.draw(search.robots, random, spread=0.5)
        before = search.run(start, physics, commands)
        self.on_error("compensated", before.mean_errors.tolist())
        is_enough = cost(before) < _ENOUGH * cost(search.run(search.unchanged, physics, commands))
        if is_enough or self.walker.file.spec.action.table:
            return start
        tuned = fine_tune(search, start, self.effort.updates, random)
        after = search.run(tuned, physics, commands)
        self.on_error("fine-tuned", after.mean_errors.tolist())
        return start if why_no_gain(before, after) or after.fell.sum() > before.fell.sum() else tuned

    def _judged(self, search: Search, adaptation: Adaptation, result: Improvement) -> Improvement:
        walker, outputs, judgement = self.walker, self.outputs, self._judge("judging", search, adaptation, 3)
        if not judgement.keeps_margins and (adaptation.gains != 1).any():
            work = partial(compensate, replace(search, sets_gains=False), self._random(4))
            adaptation = self.stages.kept("trying the old gains", Adaptation, work, self._steps(10))
            judgement = self._judge("judging again", search, adaptation, 5)
        new = search.policy(adaptation)
        self.on_error("judged", judgement.after.mean_errors.tolist())
        self.stages.begin("checking")
        comparison, data = judgement.comparison, policy_bytes(*new)
        if comparison.is_better:
            data, failure = try_supervised(walker, data, outputs.model, not search.simulation.legs, self.stages.advance)
            comparison = comparison.objecting(failure)
        advice = f"Start it gently, record it, and run `thrust-rl compare OLD_BAG NEW_BAG --robot {outputs.model}`."
        if not comparison.is_better:
            advice = (
                f"Keep the old policy. If it tracks worse than you need: {_MORE_COMMANDS} Or train in {outputs.model}."
            )
        result = replace(
            result,
            policy=str(outputs.policy) if comparison.is_better else None,
            verdict=comparison.verdict,
            advice=advice,
            changes=changes(walker, adaptation),
            comparison=comparison,
        )
        unwatched = replace(search.simulation, on_step=lambda: None)
        loops = [Loop(unwatched, policy, [search.posterior.best]) for policy in (walker.policy, new)]
        holds = {"before": judgement.before, "after": judgement.after}
        page = report_html(walker, result, holds, [animate(loop, walker) for loop in loops])
        with uninterrupted():
            write_atomically(outputs.report, page)
            if comparison.is_better:
                write_atomically(outputs.policy, data)
        return result

    def _judge(self, stage: str, search: Search, adaptation: Adaptation, number: int) -> Judgement:
        work = partial(judge, search, search.policy(adaptation), self._random(number))
        return self.stages.kept(stage, Judgement, work, self._steps(6))

    def _random(self, stage: int) -> np.random.Generator:
        """Each stage has its own, so that a run which goes on after a stop ends as an unbroken one does."""
        return np.random.default_rng([self.seed, stage])

    def _steps(self, runs: int) -> float:
        return runs * HOLDS_IN_A_RUN * HOLD_SECONDS / self.walker.file.spec.control_dt


def _key(walker: Walker, bags: Sequence[Path], settings: BagSettings, effort: Effort, seed: int) -> str:
    files = [file for bag in bags for file in (sorted(bag.iterdir()) if os.path.isdir(bag) else [bag]) if file.exists()]
    stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    inputs = (
        walker.file.digest,
        walker.file.evidence,
        walker.subject.record.model_digest,
        stamps,
        settings,
        effort,
        seed,
    )
    return hashlib.sha256(repr(inputs).encode()).hexdigest()
