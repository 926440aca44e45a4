"""From recordings to the robots that they may be of."""

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from thrust_rl_ros.bags.align.recording import Recording
from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.sim.physics import Physics
from thrust_rl_ros.utils.types import Array, OnProgress
from thrust_rl_ros.workflows.calibration.clips import choose_clips
from thrust_rl_ros.workflows.calibration.commands import Gains
from thrust_rl_ros.workflows.calibration.fit import fit
from thrust_rl_ros.workflows.calibration.parameters import choose_parameters
from thrust_rl_ros.workflows.calibration.posterior import Posterior
from thrust_rl_ros.workflows.calibration.prediction import Predictor
from thrust_rl_ros.workflows.calibration.result import Calibration, HeldOutError, confounded, estimates


@dataclass(frozen=True)
class Identification:
    """`predictions` are those of the `held_out` clips, "before" and "after". `calibration` names no files yet."""

    posterior: Posterior
    calibration: Calibration
    held_out: Predictor
    predictions: dict[str, dict[str, Array]]


def identify(
    recordings: Sequence[Recording],
    robot: RobotModel,
    gains: Gains,
    clips: int,
    seed: int,
    threads: int,
    on_progress: OnProgress,
) -> Identification:
    """Fit two thirds of that many clips, and try the result on the rest."""
    chosen, passed_over = choose_clips(recordings, robot, gains, clips, seed)
    held_out, fitted = chosen[: len(chosen) // 3], chosen[len(chosen) // 3 :]
    speeds = np.abs([clip.sensors["joint_velocity"] for clip in fitted]).mean(axis=(0, 1))
    parameters = choose_parameters(robot, speeds)
    found = fit(robot, parameters, fitted, threads, on_progress)
    posterior, predictor = Posterior.of(robot, parameters, found), Predictor(robot, held_out, threads)
    predictions, errors = {}, {}
    for label, physics in (("before", Physics.of(robot)), ("after", posterior.best)):
        predictor.settle(physics)
        predictions[label] = predictor.predict(physics)
    for name, recorded in predictor.recorded.items():
        old, new = (float(np.sqrt(np.mean((each[name] - recorded) ** 2))) for each in predictions.values())
        errors[name] = HeldOutError(old, new, units_of(robot)[name])
    notes = [*robot.notes, *dict.fromkeys(note for recording in recordings for note in recording.notes)]
    if robot.base is not None and "linear_velocity" not in errors:
        source = "the legs and the IMU" if "linear_velocity" in chosen[0].guide else "the simulated contacts"
        notes.append(f"There is no usable odometry, so the base's velocity comes from {source}.")
    if not found.converged:
        notes.append("The fit stopped before it had settled. To go on, give the written model as --robot.")
    calibration = Calibration(
        "", "", estimates(posterior), confounded(posterior), errors, len(fitted), len(held_out), passed_over, notes
    )
    return Identification(posterior, calibration, predictor, predictions)


def units_of(robot: RobotModel) -> dict[str, str]:
    """Return the unit of each signal that is predicted."""
    slides = {robot.model.joint(name).type[0] == mujoco.mjtJoint.mjJNT_SLIDE for name in robot.joint_names}
    lengths = ["m" if slide else "rad" for slide in sorted(slides)]
    return {
        "joint_position": " or ".join(lengths),
        "joint_velocity": " or ".join(f"{length}/s" for length in lengths),
        "tilt": "rad",
        "angular_velocity": "rad/s",
        "linear_velocity": "m/s",
    }
