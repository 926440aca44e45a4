"""The shipped walk under a Go2's names, and Unitree's messages from plain values."""

import numpy as np

from support import DOG
from support.rigs import LEGS, WALK
from thrust_rl_ros.importers.convert import import_policy
from thrust_rl_ros.unitree.wire import wire_of

GO2_NAMES = {name: f"{name[0]}{name.split('_')[1][0]}".upper() + f"_{name.split('_')[2]}_joint" for name in LEGS}


def go2_walker(folder, robot=DOG, changes=()):
    rules = [f"{old}={new}" for old, new in GO2_NAMES.items()]
    import_policy(WALK, folder / "go2.onnx", robot, rename=rules, changes=changes)
    return folder / "go2.onnx"


def message(family, struct, **fields):
    """A field's path has two underscores for its dot. Those of the motors fill the first slots."""
    wire = wire_of(family, struct)
    data = wire.blank()
    for name, values in fields.items():
        whole = wire.read(data, path := name.replace("__", "."))
        whole[: np.size(values) if np.ndim(values) else None] = values
        wire.write(data, path, whole)
    return wire.sealed(data)


# What makes `quadruped_ppo` a recipe for that robot.
DOG_TASK = [
    f"task.robot={DOG}",
    f"task.policy.default_position={[0, 0.8, -1.6] * 4}",
    "task.feet=[FL_foot, FR_foot, RL_foot, RR_foot]",
    "task.rewards.hips.joints=[FL_hip_joint, FR_hip_joint, RL_hip_joint, RR_hip_joint]",
]
