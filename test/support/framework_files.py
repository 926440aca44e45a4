"""Policies in other frameworks' files, for the rover of test/data."""

import numpy as np
import onnx

from support.policies import WHEELS, linear

DEPLOY_YAML = """\
joint_ids_map: [1, 3, 0, 2]
step_dt: 2e-2
stiffness: [10, 11, 12, 13]
damping: [0.1, 1.1, 2.1, 3.1]
default_joint_pos: [0.1, 0.2, 0.3, 0.4]
commands:
  base_velocity:
    ranges: {lin_vel_x: [-0.5, 1.0], lin_vel_y: [-0.3, 0.3], ang_vel_z: !!python/tuple [-0.2, 0.2], heading: null}
actions:
  JointPositionAction:
    clip: null
    joint_names: [.*]
    scale: [0.5, 0.5, 0.5, 0.25]
    offset: [0.1, 0.2, 0.3, 0.4]
    joint_ids: !!python/object/apply:builtins.slice [null, null, null]
observations:
  velocity_commands: {params: {command_name: base_velocity}, clip: null, scale: [2, 2, 2], history_length: 2}
  joint_pos_rel:
    params: {asset_cfg: {joint_ids: [3, 0]}}
    clip: [-1, 1]
    scale: [10, 10]
    history_length: 2
"""
CONFIG_YAML = """\
FSM:
  Passive: {kd: [1, 2, 3, 4]}
  FixStand:
    kp: [60., 61., 62., 63.]
    kd: [5, 6, 7, 8]
    qs: [[], [1, 2, 3, 4], [0.1, 0.2, 0.3, 0.4]]
"""
MJLAB_METADATA = {
    "joint_names": ",".join(WHEELS),
    "joint_stiffness": "10.000,11.000,12.000,13.000",
    "joint_damping": "1.000,1.000,1.000,2.000",
    "default_joint_pos": "0.100,0.200,0.300,0.400",
    "command_names": "twist",
    "observation_names": "joint_pos,command",
    "action_scale": "0.5",
}


def write_unitree(folder, deploy=DEPLOY_YAML, inputs=10):
    run = folder / "config" / "policy" / "velocity" / "v0"
    for name in ("params", "exported"):
        (run / name).mkdir(parents=True, exist_ok=True)
    (folder / "config" / "config.yaml").write_text(CONFIG_YAML)
    (run / "params" / "deploy.yaml").write_text(deploy)
    onnx.save(linear(np.eye(inputs, 4)), run / "exported" / "policy.onnx")
    return run


def write_mjlab(path, model=None, **changes):
    model = model or linear(np.eye(7, 4))
    onnx.helper.set_model_props(model, {key: text for key, text in (MJLAB_METADATA | changes).items() if text})
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path
