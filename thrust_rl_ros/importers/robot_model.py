"""What a robot's model can tell an importer."""

from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from thrust_rl_ros.sim.actuators import ON_A_JOINT
from thrust_rl_ros.sim.source import read_model
from thrust_rl_ros.utils.errors import InputError, error_context, one_line


def parse_model(path: Path) -> Any:
    """Return the MjSpec of a framework's own model. It is not compiled, so its meshes need not be there."""
    with error_context(path):
        try:
            return read_model(path).spec
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"MuJoCo cannot read it: {one_line(error)}. Copy the files that it includes.") from None


def actuated_joints(spec: Any) -> list[str]:
    """Return the joints of an MjSpec in actuator order."""
    return [actuator.target for actuator in spec.actuators if actuator.trntype in ON_A_JOINT]


def own_orders(spec: Any) -> dict[str, list[str]]:
    """Return an MjSpec's actuated joints in the order of its state, and in that of its motors."""
    motors = actuated_joints(spec)
    return {"model": [joint.name for joint in spec.joints if joint.name in motors], "motors": motors}


def servo_facts(spec: Any, keyframe: str) -> dict[str, list[Any]]:
    """Return what an MjSpec has of a contract: its joints, their position servos, and the pose of a keyframe."""
    names = actuated_joints(spec)
    facts: dict[str, list[Any]] = {"joint_names": names}
    servos = [each for each in spec.actuators if each.trntype in ON_A_JOINT and each.biasprm[1] < 0]
    # A positive third number is a damping ratio, which only compiling turns into a gain.
    if names and len(servos) == len(names) and all(servo.biasprm[2] <= 0 for servo in servos):
        joints = {joint.name: joint for joint in spec.joints}
        passive = [float(np.ravel(joints[name].damping)[0]) if name in joints else 0.0 for name in names]
        facts["kp"] = [float(servo.gainprm[0]) for servo in servos]
        facts["kd"] = [damping - float(servo.biasprm[2]) for damping, servo in zip(passive, servos, strict=True)]
    widths = {mujoco.mjtJoint.mjJNT_FREE: 7, mujoco.mjtJoint.mjJNT_BALL: 4}
    places = [joint.name for joint in spec.joints for _ in range(widths.get(joint.type, 1))]
    pose = next((list(key.qpos) for key in spec.keys if key.name == keyframe), [])
    if len(pose) == len(places) and set(names) <= set(places):
        facts["default_position"] = [pose[places.index(name)] for name in names]
    return facts
