"""BeyondMimic and mjlab's tracking task: one ONNX file with mjlab's metadata and a motion clip inside."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx

from thrust_rl_ros.contract.kinematics import Body
from thrust_rl_ros.contract.spec import MAX_CLIP_FRAMES, Motion
from thrust_rl_ros.importers import motion_clips
from thrust_rl_ros.importers.frameworks.mjlab_metadata import TERMS, Metadata, add_training, default_period
from thrust_rl_ros.importers.network.parity import PlainNetwork
from thrust_rl_ros.importers.options import ImportOptions, Notes
from thrust_rl_ros.importers.source import Candidate, SourceFiles
from thrust_rl_ros.utils.errors import InputError, error_context

NAME = "beyondmimic"
_TIME = "time_step"
_OUTPUTS = ["joint_pos", "joint_vel", "body_pos_w", "body_quat_w"]
_G1_WAIST = ["waist_yaw_joint", "waist_roll_joint", "waist_pitch_joint"]
_ANCHOR_TERMS = {
    f"motion_{body}_{part}_b": f"motion_anchor_{term}"
    for body in ("anchor", "ref")
    for part, term in (("pos", "position"), ("ori", "orientation"))
}


def claim(file: Candidate) -> Path | None:
    """Return the file, if it is a network that tracks a motion."""
    metadata = file.metadata
    tracks = "anchor_body_name" in metadata or "motion" in metadata.get("command_names", "").split(",")
    return file.path if tracks and "observation_names" in metadata else None


def read(source: SourceFiles, options: ImportOptions, notes: Notes) -> dict[str, Any]:
    """Translate the metadata, and read the clip out of the network, whose observation needs it a step earlier."""
    metadata = Metadata(source.model)
    with error_context(source.main):
        anchor = metadata.names("anchor_body_name")[0]
        bodies, joints = metadata.names("body_names"), metadata.names("joint_names")
        if anchor not in bodies:
            raise InputError(f"its anchor '{anchor}' is not among its body_names. Export it again.")
        motion = _clip(source, bodies.index(anchor), len(bodies))

        def meaning(name: str) -> dict[str, Any]:
            if name in _ANCHOR_TERMS:
                term = _ANCHOR_TERMS[name]
                if term == "motion_anchor_position":
                    notes.assume("The robot's place is the sum of the odometry's velocity, so it drifts with that.")
                return {"term": term, "params": _body(anchor, bodies[0], joints, options, notes).model_dump()}
            known = TERMS | {"command": "motion_joints"}
            return {"term": known[name]} if name in known else options.users_term(name, [*known, *_ANCHOR_TERMS])

        contract = metadata.contract(source.main, meaning, options, notes)
    add_training(contract, source.network, options, notes, compares_terms=False)
    contract["observation"].append({"term": "step_count", "params": {"first_step": 1}, "input": _TIME})
    limits = {"tilt": motion_clips.tilt_limit(motion, notes)}
    return contract | {
        "control_dt": contract.get("control_dt") or default_period(notes),
        "motion": motion,
        "limits": limits,
    }


def _clip(source: SourceFiles, anchor: int, bodies: int) -> Motion:
    graph = source.model.graph
    constants = [each.t for node in graph.node for each in node.attribute if each.type == onnx.AttributeProto.TENSOR]
    lengths = [tensor.dims[0] for tensor in (*graph.initializer, *constants) if tensor.dims[1:] == [bodies, 4]]
    ports = {value.name for value in (*graph.input, *graph.output)}
    if not lengths or not ports >= {_TIME, *_OUTPUTS}:
        raise InputError(
            f"it tracks a motion clip, but holds none: it needs the input {_TIME} and the outputs "
            f"{', '.join(_OUTPUTS)}. Export it again with the tracking task's exporter."
        )
    network = PlainNetwork(source.network)
    frames = [network.run({_TIME: np.array(step)}, _OUTPUTS) for step in range(min(max(lengths), MAX_CLIP_FRAMES + 1))]
    positions, velocities, places, wxyz = (
        np.stack(part).reshape(len(frames), -1) for part in zip(*frames, strict=True)
    )
    xyzw = np.roll(wxyz[:, 4 * anchor :][:, :4], -1, axis=1)
    return motion_clips.motion_of(positions, velocities, places[:, 3 * anchor :][:, :3], xyzw)


def _body(anchor: str, root: str, joints: list[str], options: ImportOptions, notes: Notes) -> Body:
    """The IMU is on the base, and the anchor may be some joints away."""
    if options.robot is not None:
        from thrust_rl_ros.sim.robot_facts import body_from_imu

        if body := body_from_imu(options.robot, anchor):
            own_names = {options.renaming(name): name for name in joints} | {name: name for name in joints}
            chain = [
                each.model_copy(update={"joint": own_names[each.joint]})
                for each in body.chain
                if each.joint in own_names
            ]
            return body.model_copy(update={"chain": chain})
    if anchor == root:
        notes.assume(f"The IMU is at the origin of {anchor}, the clip's first body.")
        return Body()
    if anchor == "torso_link" and _G1_WAIST[0] in joints and (_G1_WAIST[1] in joints) == (_G1_WAIST[2] in joints):
        return motion_clips.g1_torso([name for name in _G1_WAIST if name in joints], notes)
    raise InputError(
        f"the joints between the IMU and '{anchor}' are unknown. Give --robot with a model that has that body."
    )
