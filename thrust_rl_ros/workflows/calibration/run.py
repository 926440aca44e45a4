"""From a bag and a model to a calibrated model."""

from dataclasses import replace
from pathlib import Path

from thrust_rl_ros.bags.align.recording import Recording
from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.sim.backends.mujoco_cpu import batch_class, usable_cores
from thrust_rl_ros.sim.model import RobotModel, load_robot
from thrust_rl_ros.sim.physics import Physics
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import unwritable_folder, write_atomically
from thrust_rl_ros.utils.interrupts import uninterrupted
from thrust_rl_ros.utils.types import OnProgress, unreported
from thrust_rl_ros.workflows.calibration.clips import FEWEST_CLIPS
from thrust_rl_ros.workflows.calibration.commands import Gains
from thrust_rl_ros.workflows.calibration.identification import identify, units_of
from thrust_rl_ros.workflows.calibration.model_file import calibrated_xml, is_replaceable, signed
from thrust_rl_ros.workflows.calibration.plot import draw
from thrust_rl_ros.workflows.calibration.result import Calibration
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
    calibrated_xml(given, Physics.of(given), out.parent)  # A model that cannot be written is refused before the wait.
    found = identify([recording], given, gains, clips, seed, usable_cores(), on_progress)
    model = signed(calibrated_xml(given, found.posterior.best, out.parent), robot, bag)
    picture = draw(found.held_out, found.predictions, units_of(given), given.joint_names)
    with uninterrupted():  # Or a new model could lie beside an old plot.
        write_atomically(out, model)
        write_atomically(plot, picture)
    return replace(found.calibration, model=str(out), plot=str(plot))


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
