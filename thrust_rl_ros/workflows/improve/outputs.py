"""The files that a run writes. None may replace anything but an earlier run's."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import unwritable_folder
from thrust_rl_ros.workflows.calibration.model_file import is_replaceable
from thrust_rl_ros.workflows.improve.report import SIGNATURE
from thrust_rl_ros.workflows.improve.walker import Walker
from thrust_rl_ros.workflows.output_paths import is_among, require_outside


@dataclass(frozen=True)
class Outputs:
    """`progress` lasts only until the run has ended."""

    policy: Path
    model: Path
    report: Path
    progress: Path


def checked_outputs(out: Path, walker: Walker, bags: Sequence[Path]) -> Outputs:
    """An earlier policy is never replaced: it may be on a robot, and must not be taken for this run's."""
    if out.suffix.lower() != ".onnx":
        raise InputError(f"{out}: the output is a policy file. Give a file name that ends in .onnx.")
    if os.path.lexists(out):
        raise InputError(f"{out} exists. Choose another output, or remove it.")
    if folder := unwritable_folder(out):
        raise InputError(f"{out}: cannot write in {folder}. Choose another output.")
    for place, bag in enumerate(bags):
        require_outside(out, bag)
        if is_among(bag, bags[:place]):
            raise InputError(f"{bag} is given twice. Give each recording once.")
    outputs = Outputs(out, *(out.with_name(out.stem + ending) for ending in ("_fitted.xml", ".html", "_progress.json")))
    is_our_model = is_replaceable(outputs.model, walker.robot.path, out)
    for path, is_ours in ((outputs.model, is_our_model), (outputs.report, _is_report(outputs.report))):
        if not is_ours:
            raise InputError(
                f"{path} exists, and is no earlier output for this robot. Choose another output, or remove it."
            )
    return outputs


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return not os.path.lexists(path)
    with path.open("rb") as stream:
        return SIGNATURE.encode() in stream.read(256)
