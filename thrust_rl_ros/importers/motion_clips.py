"""Motion clips, from the files and networks that hold them to a contract's `motion`."""

import io
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from thrust_rl_ros.contract.kinematics import Body, Chain, Hinge, matrices
from thrust_rl_ros.contract.spec import MAX_CLIP_FRAMES, Motion
from thrust_rl_ros.importers.options import Notes
from thrust_rl_ros.utils.errors import InputError, error_context, one_line
from thrust_rl_ros.utils.files import MIB, read_bytes
from thrust_rl_ros.utils.rotation import multiply
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.validation import validate

MAX_FILE_BYTES = 256 * MIB
_DECIMALS = 7
_TILT_BEYOND_CLIP = 1.0
_WAIST_AXES = ((0.0, 0.0, 1.0), (1.0, 0.0, 0.0), (0.0, 1.0, 0.0))


def motion_of(positions: Array, velocities: Array, places: Array, orientations: Array) -> Motion:
    """Return a contract's `motion`."""
    _check_length(len(positions))
    parts = zip(Motion.model_fields, (positions, velocities, places, orientations), strict=True)
    return validate(Motion, {name: rows.astype(np.float64).round(_DECIMALS).tolist() for name, rows in parts})


def tilt_limit(motion: Motion, notes: Notes) -> float:
    """Return a limit that leaves room for the clip's own tilt."""
    most = math.acos(max(matrices(np.array(motion.anchor_orientation))[:, 2, 2].clip(max=1.0).min(), -1.0))
    limit = round(min(most + _TILT_BEYOND_CLIP, math.pi), 2)
    notes.assume(f"The tilt limit is {math.degrees(limit):.0f} degrees, 1 rad past the clip's own.", "limits.tilt")
    notes.assume(f"The clip's {motion.frames} frames start with each run, and the last one is then held.")
    return limit


def g1_torso(waist: list[str], notes: Notes) -> Body:
    """Return the torso of a Unitree G1, from its waist's yaw, roll and pitch joints."""
    notes.assume(f"The anchor is the torso of a G1, turned about z, x and y by {', '.join(waist)}.")
    return Body(chain=[Hinge(joint=name, axis=axis) for name, axis in zip(waist, _WAIST_AXES, strict=False)])


def read_csv(path: Path, joints: list[str], columns: list[int], anchor: Body, fps: float, period: float) -> Motion:
    """Read rows of the root's position, its quaternion as x, y, z, w, and the joints, of which `columns` are taken."""
    with error_context(path):
        try:
            lines = read_bytes(path, MAX_FILE_BYTES).decode("utf-8-sig").strip().splitlines()
            _check_length(len(lines) / fps / period)
            rows = np.array([line.split(",") for line in lines], dtype=np.float64)
        except ValueError as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"it is no table of numbers: {one_line(error)}. Give rows of equal length.") from None
        if len(rows) < 2 or rows.shape[1] <= 7 + max(columns):
            raise InputError(f"it needs two rows or more, of the root's 7 numbers and {max(columns) + 1} joints.")
        positions = rows[:, 7:][:, columns]
        velocities = np.diff(positions, axis=0)[[*range(len(rows) - 1), -1]] * fps
        # Opposite quaternions are one rotation, and must not be blended through zero.
        flips = np.sign((rows[1:, 3:7] * rows[:-1, 3:7]).sum(axis=1) + 1e-12)
        rows[1:, 3:7] *= np.cumprod(flips)[:, None]
        # The deployment programs stretch N rows over N periods, and blend between them.
        steps = len(rows) / fps / period
        places = np.minimum(np.arange(math.ceil(steps - 1e-6) + 1) / steps, 1.0) * (len(rows) - 1)
        root, positions, velocities = (
            np.stack([np.interp(places, np.arange(len(rows)), column) for column in part.T], axis=1)
            for part in (rows[:, :7], positions, velocities)
        )
        return _from_root(positions, velocities, root[:, :3], root[:, 3:], joints, anchor)


def read_npz(path: Path, joints: list[str], anchor: Body) -> Motion:
    """Read BeyondMimic's arrays, in which the first body is the root and quaternions are w, x, y, z."""
    with error_context(path):
        data = io.BytesIO(read_bytes(path, MAX_FILE_BYTES))
        try:
            if sum(entry.file_size for entry in zipfile.ZipFile(data).infolist()) > MAX_FILE_BYTES:
                raise ValueError(f"it unpacks to over {MAX_FILE_BYTES // MIB} MiB")
            data.seek(0)
            arrays = np.load(data, allow_pickle=False)
            positions, velocities = (arrays[name].astype(np.float64) for name in ("joint_pos", "joint_vel"))
            places, wxyz = (arrays[name][:, 0].astype(np.float64) for name in ("body_pos_w", "body_quat_w"))
            widths = (len(joints), len(joints), 3, 4)
            if [each.shape for each in (positions, velocities, places, wxyz)] != [(len(wxyz), w) for w in widths]:
                raise ValueError(f"its arrays are not those of {len(joints)} joints")
        except (ValueError, LookupError, OSError, EOFError, MemoryError, zipfile.BadZipFile) as error:
            raise InputError(f"it is no motion clip: {one_line(error)}. Give the .npz used in training.") from None
        return _from_root(positions, velocities, places, np.roll(wxyz, -1, axis=1), joints, anchor)


def _check_length(frames: float) -> None:
    if not frames <= MAX_CLIP_FRAMES:
        raise InputError(f"the clip is longer than the limit of {MAX_CLIP_FRAMES} control steps. Shorten it.")


def _from_root(
    positions: Array, velocities: Array, places: Array, root: Array, joints: list[str], anchor: Body
) -> Motion:
    if not (np.isfinite(root).all() and root.any(axis=1).all()):
        raise InputError("a quaternion of the root is zero or not finite. Export the clip again.")
    orientation: Any = (root / np.linalg.norm(root, axis=1, keepdims=True)).T
    for hinge in anchor.chain:
        half = positions[:, joints.index(hinge.joint)] / 2
        orientation = multiply(orientation, (*np.outer(hinge.axis, np.sin(half)), np.cos(half)))
    _, offsets = Chain(anchor, lambda names: [joints.index(name) for name in names]).pose(matrices(root), positions)
    return motion_of(positions, velocities, places + offsets, np.array(multiply(orientation, anchor.orientation)).T)
