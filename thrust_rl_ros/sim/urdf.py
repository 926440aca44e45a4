"""A URDF as a MuJoCo model, with what URDF cannot say: a free base, motors and their rotors."""

import math
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import mujoco
import numpy as np

from thrust_rl_ros.sim.ros_packages import find_package
from thrust_rl_ros.utils.errors import InputError, error_context, listed, one_line
from thrust_rl_ros.utils.files import MIB, check_readable
from thrust_rl_ros.utils.types import Array

MOST_LINKS = 500
MAX_MESH_BYTES = 256 * MIB
_MOVING = ("revolute", "continuous", "prismatic")
_READ_BY_MUJOCO = {
    "link": ("inertial", "collision"),
    "joint": ("origin", "parent", "child", "axis", "limit", "dynamics", "mimic"),
}
# Geared motors have about this much rotor inertia (kg m^2) for each N m of their torque.
_ARMATURE_PER_EFFORT = 4e-4
_LEAST_ARMATURE, _USUAL_ARMATURE = 0.002, 0.01
_LEAST_MASS, _LEAST_INERTIA = 1e-3, 1e-12


def usual_armature(torque: float) -> float:
    """Return the rotor inertia of a usual motor of this strength, which may be unknown."""
    return max(_ARMATURE_PER_EFFORT * torque, _LEAST_ARMATURE) if 0 < torque < math.inf else _USUAL_ARMATURE


class Urdf:
    """A converted URDF. `spec` is its MjSpec, `meshes` are the files that it read, and `assumptions` what it lacks.

    `velocity_limits` has those joints that state one.
    """

    def __init__(self, root: Element, path: Path) -> None:
        self.assumptions: list[str] = []
        self.meshes: list[Path] = []
        robot = _physical_parts(root)
        joints = [joint for joint in robot.findall("joint") if joint.get("type") in _MOVING]
        speeds = {joint.get("name", ""): _limit(joint, "velocity") for joint in joints}
        self.velocity_limits = {name: speed for name, speed in speeds.items() if speed < math.inf}
        efforts = {joint.get("name", ""): _limit(joint, "effort") for joint in joints if joint.find("mimic") is None}
        hulls = self._read_meshes(robot, path)
        self._mend_inertias(robot)
        self.spec = spec = mujoco.MjSpec.from_string(ElementTree.tostring(robot, encoding="unicode"))
        for mesh in spec.meshes:
            mesh.uservert, mesh.file = hulls[Path(mesh.file).name].ravel(), ""
        # Feet and the IMU are fixed links, and a link without <inertial> has no mass.
        spec.compiler.fusestatic = spec.compiler.discardvisual = False
        spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
        self._free_base(robot)
        self._add_motors(efforts)
        self._add_masses()
        for body in spec.bodies[1:]:
            body.add_site(name=body.name, group=5)  # One of them may be the IMU's.
            for geom in body.geoms:
                geom.conaffinity = 0
        self.assumptions.append("The links do not collide with each other.")

    def _read_meshes(self, robot: Element, path: Path) -> dict[str, Array]:
        """MuJoCo collides a mesh by its convex hull, and reads neither Collada nor a text STL."""
        hulls: dict[str, Array] = {}
        for mesh in robot.iter("mesh"):
            uri = mesh.get("filename", "")
            with error_context(f"mesh {uri:.200}"):
                if (file := _mesh_file(uri, path)) not in self.meshes:
                    self.meshes.append(file)
                name = f"mesh_{self.meshes.index(file)}.stl"
                hulls[name] = hulls[name] if name in hulls else _hull(file)
            mesh.set("filename", name)
        return hulls

    def _free_base(self, robot: Element) -> None:
        if robot.find("link[@name='world']") is not None or robot.find("joint[@type='floating']") is not None:
            return
        base = self.spec.worldbody.first_body()
        base.add_freejoint()
        self.assumptions.append(
            f"The base, '{base.name}', is free. To bolt it down, join it to a link named 'world' by a fixed joint."
        )

    def _add_motors(self, efforts: dict[str, float]) -> None:
        for name, effort in efforts.items():
            joint = self.spec.joint(name)
            motor = self.spec.add_actuator(name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
            joint.armature = usual_armature(effort)
            if effort < math.inf:
                motor.forcerange = [-effort, effort]
            else:
                joint.actfrclimited = mujoco.mjtLimited.mjLIMITED_FALSE
        if armatures := [self.spec.joint(name).armature for name in efforts]:
            self.assumptions.append(
                f"Each of {len(efforts)} joints has a motor as strong as its effort limit, with a rotor inertia of "
                f"{min(armatures):.2g} to {max(armatures):.2g} kg m^2. `thrust-rl calibrate` measures the true one."
            )
        if unlimited := [name for name, effort in efforts.items() if effort == math.inf]:
            self.assumptions.append(
                f"These joints state no effort, so their motors have no limit: {listed(unlimited)}."
            )

    def _mend_inertias(self, robot: Element) -> None:
        impossible = []
        for link in robot.findall("link"):
            for inertial in link.findall("inertial"):
                mass, inertia = inertial.find("mass"), inertial.find("inertia")
                if mass is None or inertia is None or float(mass.get("value", 0)) <= 0:
                    link.remove(inertial)
                    continue
                keys = [[f"i{min(a, b)}{max(a, b)}" for b in "xyz"] for a in "xyz"]
                moments = np.linalg.eigvalsh([[float(inertia.get(key, 0)) for key in row] for row in keys])
                if moments[0] < _LEAST_INERTIA or moments[0] + moments[1] < moments[2]:
                    impossible.append(link.get("name", ""))
                    ball = repr(max(float(moments.mean()), _LEAST_INERTIA))
                    inertia.attrib = {key: ball if key[1] == key[2] else "0" for row in keys for key in row}
        if impossible:
            self.assumptions.append(f"The inertia of {listed(impossible)} is impossible, and is taken as a ball's.")

    def _add_masses(self) -> None:
        massless = [body for body in self.spec.bodies[1:] if body.joints and not _rigid_mass(body)]
        for body in massless:
            body.explicitinertial, body.ipos = True, np.zeros(3)
            body.mass, body.inertia = _LEAST_MASS, np.full(3, _LEAST_INERTIA)
        if massless:
            names = listed([body.name for body in massless])
            self.assumptions.append(f"These links move but have no mass, and weigh 1 g: {names}.")


def _physical_parts(root: Element) -> Element:
    """Leave out looks and plug-ins. Their files may be absent, and a <mujoco> element has paths of its own."""
    if not 0 < len(root.findall("link")) <= MOST_LINKS:
        raise InputError(
            f"it has {len(root.findall('link'))} links. Give the file of one whole robot, with at most {MOST_LINKS}."
        )
    robot = Element("robot", name=root.get("name", "robot"))
    for element in root:
        if element.tag in _READ_BY_MUJOCO:
            part = ElementTree.SubElement(robot, element.tag, element.attrib)
            part.extend(child for child in element if child.tag in _READ_BY_MUJOCO[element.tag])
    for limit in robot.findall("joint[@type='continuous']/limit"):  # URDF ignores a wheel's range, and MuJoCo does not.
        limit.attrib = {key: value for key, value in limit.items() if key not in ("lower", "upper")}
    return robot


def _limit(joint: Element, name: str) -> float:
    """Exporters write 0 or -1 for a limit that nobody gave."""
    limit = joint.find("limit")
    text = "0" if limit is None else limit.get(name, "0")
    try:
        return float(text) if float(text) > 0 else math.inf
    except ValueError:
        raise InputError(f"the {name} limit of joint '{joint.get('name')}' is '{text:.40}'. Give a number.") from None


def _rigid_mass(body: Any) -> float:
    return float(body.mass + sum(_rigid_mass(child) for child in body.bodies if not child.joints))


def _mesh_file(uri: str, urdf: Path) -> Path:
    scheme, _, rest = uri.replace("\\", "/").rpartition("://")
    if scheme not in ("package", "model"):
        return (urdf.parent / rest).resolve()
    package, _, inside = rest.partition("/")
    # A description that was copied out of its package keeps its folders, but not its name.
    folders = [find_package(package, urdf), *urdf.resolve().parents[:2]]
    if file := next((folder / inside for folder in folders if folder and (folder / inside).is_file()), None):
        return file
    raise InputError(f"no such file. Source the workspace of '{package}', or put that package beside this file.")


def _hull(file: Path) -> Array:
    import trimesh  # It takes a second, and most robots collide by plain shapes.

    check_readable(file, MAX_MESH_BYTES)
    try:
        scene = trimesh.load_scene(file, skip_materials=True)
        return np.array((scene.convert_units("meters") if scene.units else scene).convex_hull.vertices)
    except Exception as error:  # Each format's reader has errors of its own.
        raise InputError(f"it cannot be read: {one_line(error)}. Give a solid as STL, OBJ or Collada.") from None
