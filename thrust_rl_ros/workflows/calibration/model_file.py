"""The calibrated model, as one MJCF file that finds the original's meshes and textures."""

import hashlib
import os
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np

from thrust_rl_ros.sim.model import JOINT_STRENGTH_NUMERIC, NUMERICS, VERSION, RobotModel, add_floor
from thrust_rl_ros.sim.physics import Physics
from thrust_rl_ros.sim.source import MAX_FILE_BYTES, asset_file
from thrust_rl_ros.utils.errors import InputError, error_context, one_line

_SIGNATURE = b"<!-- thrust-rl calibrate "


def calibrated_xml(robot: RobotModel, physics: Physics, folder: Path) -> bytes:
    """Return the model with these physics, for a file in `folder`."""
    with error_context(robot.path):
        try:
            spec = robot.source.spec.copy()
            _apply(spec, robot, physics)
            _make_assets_absolute(spec)
            spec.compile()
            root = ElementTree.fromstring(spec.to_xml())
        except (ValueError, mujoco.FatalError) as error:
            raise InputError(
                f"MuJoCo cannot write this robot as one file: {one_line(error)}. "
                "Keep attached models in the folder of the main one."
            ) from None
    for element in root.iter():
        for key, value in element.items():
            if key.startswith("file") and os.path.isabs(value):
                element.set(key, os.path.relpath(value, folder.resolve()))
            elif key in ("meshdir", "texturedir", "assetdir"):
                del element.attrib[key]
    return ElementTree.tostring(root, encoding="unicode").encode() + b"\n"


def signed(model: bytes, robot: Path, bag: Path) -> bytes:
    """Return a model with a last line that ties it to its inputs, and that an edit voids."""
    digest = hashlib.sha256(b"\0".join([bytes(robot.resolve()), bytes(bag.resolve()), model])).hexdigest()[:16]
    return model + _SIGNATURE + f"{digest} -->\n".encode()


def is_replaceable(out: Path, robot: Path, bag: Path) -> bool:
    """Return whether nothing is there, or only the unedited result of calibrating this robot to this bag."""
    if not os.path.lexists(out):
        return True
    if not (out.is_file() and os.access(out, os.R_OK) and out.stat().st_size <= MAX_FILE_BYTES):
        return False
    data = out.read_bytes()
    return data in (b"", signed(data.rpartition(_SIGNATURE)[0], robot, bag))


def _apply(spec: Any, robot: RobotModel, physics: Physics) -> None:
    if robot.base is not None:
        add_floor(spec)  # Its friction is among the fields.
    model, fields = spec.compile(), physics.fields
    for name, dof in zip(robot.joint_names, robot.dofs, strict=True):
        joint, [place] = spec.joint(name), robot.model.joint(name).qposadr
        joint.damping[0] = fields["dof_damping"][dof]
        joint.frictionloss, joint.armature = fields["dof_frictionloss"][dof], fields["dof_armature"][dof]
        # `springdamper` would compute the damping anew.
        joint.stiffness[0], joint.springdamper = model.joint(name).stiffness[0], np.zeros(2)
        zero = fields["qpos0"][place] - robot.model.qpos0[place]
        zero = np.degrees(zero) if joint.compiler.degree else zero
        joint.ref, joint.springref = joint.ref + zero, joint.springref + zero
        joint.range = joint.range + zero * model.joint(name).limited
    if robot.base is not None:
        _apply_to_trunk(spec, model, robot, physics)
        for geom in spec.geoms:
            geom.friction[0] = fields["geom_friction"][geom.id, 0]
        for pair in spec.pairs:
            pair.friction = fields["pair_friction"][pair.id]
    for numeric in spec.numerics:
        if numeric.name in NUMERICS or numeric.name.startswith(JOINT_STRENGTH_NUMERIC.format("")):
            spec.delete(numeric)
    strengths = physics.motor_strength[: robot.actuated]
    numerics = dict(zip(NUMERICS, (VERSION, physics.delay, strengths.mean()), strict=True))
    numerics |= zip(map(JOINT_STRENGTH_NUMERIC.format, robot.joint_names), strengths / strengths.mean(), strict=False)
    for name, value in numerics.items():
        spec.add_numeric(name=name, data=[value], size=1)


def _apply_to_trunk(spec: Any, model: Any, robot: RobotModel, physics: Physics) -> None:
    compiler, inferred, trunk = (
        spec.compiler,
        mujoco.mjtInertiaFromGeom,
        next(body for body in spec.bodies if body.id == robot.trunk),
    )
    overrules_masses = compiler.inertiafromgeom == inferred.mjINERTIAFROMGEOM_TRUE or compiler.settotalmass > 0
    for body in spec.bodies[1:] if overrules_masses else [trunk]:
        compiled = model.body(body.id)
        body.explicitinertial, body.fullinertia = True, np.full(6, np.nan)
        body.mass, body.inertia = compiled.mass[0], compiled.inertia
        body.ipos, body.iquat = compiled.ipos, compiled.iquat
        body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    if overrules_masses:
        compiler.inertiafromgeom, compiler.settotalmass = inferred.mjINERTIAFROMGEOM_AUTO, -1
    trunk.mass, trunk.inertia, trunk.ipos = (
        physics.fields[f"body_{name}"][robot.trunk] for name in ("mass", "inertia", "ipos")
    )


def _make_assets_absolute(spec: Any) -> None:
    for mesh in spec.meshes:
        mesh.file = asset_file(spec, mesh.compiler.meshdir, mesh.file)
    for asset in (*spec.hfields, *spec.skins):
        asset.file = asset_file(spec, spec.meshdir, asset.file)
    for texture in spec.textures:
        texture.file = asset_file(spec, spec.texturedir, texture.file)
        texture.cubefiles = [asset_file(spec, spec.texturedir, file) for file in texture.cubefiles]
    spec.strippath = False
