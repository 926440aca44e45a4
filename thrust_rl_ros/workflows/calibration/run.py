"""From a bag and a model to a calibrated model."""

from pathlib import Path

import mujoco
import numpy as np

from thrust_rl_ros.bags.align.recording import Recording
from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.sim.backends.mujoco_cpu import batch_class
from thrust_rl_ros.sim.model import RobotModel, load_robot
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import unwritable_folder, write_atomically
from thrust_rl_ros.utils.interrupts import uninterrupted
from thrust_rl_ros.utils.types import OnProgress, unreported
from thrust_rl_ros.workflows.calibration.clips import FEWEST_CLIPS, choose_clips
from thrust_rl_ros.workflows.calibration.commands import Gains
from thrust_rl_ros.workflows.calibration.fit import fit
from thrust_rl_ros.workflows.calibration.model_file import calibrated_xml, is_replaceable, signed
from thrust_rl_ros.workflows.calibration.parameters import choose_parameters, physics_of
from thrust_rl_ros.workflows.calibration.plot import draw
from thrust_rl_ros.workflows.calibration.prediction import Predictor
from thrust_rl_ros.workflows.calibration.result import Calibration, HeldOutError, confounded, estimates
from thrust_rl_ros.workflows.output_paths import is_among, is_replaceable_plot, require_outside


def calibrate(
    bag: Path,
    robot: Path,
    out: Path,
    *,
    settings: BagSettings | None = None,
    seed: int = 0,
    clips: int = 144,
    policy: Path | None = None,
    kp: float | None = None,
    kd: float | None = None,
    on_progress: OnProgress = unreported,
) -> Calibration:
    """Write the calibrated model to `out`, and a plot beside it. A third of the clips is held out.

    `kp` and `kd` replace the recorded gains. Those of `policy` stand in where none were recorded.
    """
    if clips < FEWEST_CLIPS:
        raise InputError(f"give at least {FEWEST_CLIPS} clips.")
    given, gains = load_robot(robot), Gains(policy, kp, kd)
    require_outside(out, bag)
    plot = _checked_plot(out, given, bag)
    with uninterrupted():
        batch_class()  # A MuJoCo that is too old is refused before the wait.
    recording = Recording(bag, settings, on_progress)
    chosen, passed_over = choose_clips(recording, given, gains, clips, seed)
    held_out, fitted = chosen[: len(chosen) // 3], chosen[len(chosen) // 3 :]
    speeds = np.abs([clip.sensors["joint_velocity"] for clip in fitted]).mean(axis=(0, 1))
    parameters = choose_parameters(given, speeds)
    before = physics_of(given, parameters, np.array([parameter.start for parameter in parameters]))
    calibrated_xml(given, before, out.parent)  # A model that cannot be written is refused before the wait.

    found = fit(given, parameters, fitted, on_progress)
    after = physics_of(given, parameters, found.values)
    predictor, units = Predictor(given, held_out), _units(given)
    predictions = {}
    for label, physics in (("before", before), ("after", after)):
        predictor.settle(physics)
        predictions[label] = predictor.predict(physics)
    errors = {}
    for name, recorded in predictor.recorded.items():
        old, new = (float(np.sqrt(np.mean((each[name] - recorded) ** 2))) for each in predictions.values())
        errors[name] = HeldOutError(old, new, units[name])
    model = signed(calibrated_xml(given, after, out.parent), robot, bag)
    picture = draw(predictor, predictions, units, given.joint_names)
    with uninterrupted():  # Or a new model could lie beside an old plot.
        write_atomically(out, model)
        write_atomically(plot, picture)
    notes = [*given.notes, *recording.notes]
    if given.base is not None and "linear_velocity" not in errors:
        source = "the legs and the IMU" if "linear_velocity" in chosen[0].guide else "the simulated contacts"
        notes.append(f"There is no usable odometry, so the base's velocity comes from {source}.")
    if not found.converged:
        notes.append("The fit stopped before it had settled. Calibrate the result again to go on.")
    return Calibration(
        model=str(out),
        plot=str(plot),
        parameters=estimates(parameters, found),
        confounded=confounded(parameters, found),
        errors=errors,
        fitted_clips=len(fitted),
        held_out_clips=len(held_out),
        passed_over=passed_over,
        notes=notes,
    )


def _checked_plot(out: Path, robot: RobotModel, bag: Path) -> Path:
    """Return where the plot goes, once both outputs are known to replace only this command's earlier ones."""
    if out.suffix.lower() != ".xml" or out.is_dir():
        raise InputError(f"{out}: the output is an MJCF file. Give a file name that ends in .xml.")
    if is_among(out, robot.source.files):
        raise InputError(f"{out}: this is the given robot, or a file that it includes. Choose another output.")
    if folder := unwritable_folder(out):
        raise InputError(f"{out}: cannot write in {folder}. Choose another output.")
    if not is_replaceable(out, robot.path, bag):
        raise InputError(
            f"{out} exists, and is not this command's earlier output for this robot and bag. "
            "Choose another output, or remove it."
        )
    plot = out.with_suffix(".png")
    if not is_replaceable_plot(plot, "calibrate"):
        raise InputError(f"{out}: its plot would replace {plot.name}, which is no such plot. Choose another output.")
    return plot


def _units(robot: RobotModel) -> dict[str, str]:
    slides = {robot.model.joint(name).type[0] == mujoco.mjtJoint.mjJNT_SLIDE for name in robot.joint_names}
    lengths = ["m" if slide else "rad" for slide in sorted(slides)]
    return {
        "joint_position": " or ".join(lengths),
        "joint_velocity": " or ".join(f"{length}/s" for length in lengths),
        "tilt": "rad",
        "angular_velocity": "rad/s",
        "linear_velocity": "m/s",
    }
