"""A small policy set: one that walks, a clip, and one that gets up."""

from support.policies import echo, limited
from support.rigs import small_policy
from thrust_rl_ros import write_policy

CLIP_SECONDS = 1.0
SET = """walk: {file: walk.onnx, button: RB+up}
kick: {file: kick.onnx, button: RB+right, then: walk}
get_up: {file: get_up.onnx, button: RB+down, when: fallen, then: walk}
"""


def write_set(folder, text=SET):
    rows = {"joint_position": [0, 0, 0], "joint_velocity": [0, 0, 0]}
    rows |= {"anchor_position": [0, 0, 1], "anchor_orientation": [0, 0, 0, 1]}
    motion = {name: [row] * round(50 * CLIP_SECONDS) for name, row in rows.items()}
    small_policy(folder, name="walk.onnx")
    write_policy(echo(3), limited(default_position=0, motion=motion, action={"scale": 3}), folder / "kick.onnx")
    write_policy(echo(3), limited(default_position=0, action={"scale": 2}), folder / "get_up.onnx")
    (folder / "set.yaml").write_bytes(text.encode())
    return folder / "set.yaml"
