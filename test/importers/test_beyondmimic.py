import mujoco
import numpy as np
import pytest
from onnx import TensorProto, helper
from scipy.spatial.transform import Rotation

from support.framework_files import write_mjlab
from support.importing import BIPED, LEGS, WAIST, assert_acts_like, imported, samples, seen_by_torso, step
from support.policies import network
from thrust_rl_ros.utils.errors import InputError

JOINTS, BODIES, FRAMES = [*WAIST, *LEGS], ["pelvis", "torso_link", "chest"], 6
RANDOM = np.random.default_rng(0)
ROTATIONS = Rotation.from_euler("ZYX", RANDOM.normal((2, 0, 0), 0.2, (FRAMES * 3, 3)))
CLIP = {
    "joint_pos": RANDOM.normal(size=(FRAMES, 7)),
    "joint_vel": RANDOM.normal(size=(FRAMES, 7)),
    "body_pos_w": RANDOM.normal(size=(FRAMES, 3, 3)),
    "body_quat_w": np.roll(ROTATIONS.as_quat(), 1, axis=1).reshape(FRAMES, 3, 4),
}


def write(folder, terms, inputs, anchor="torso_link", **changes):
    weights = RANDOM.normal(0, 0.1, (inputs, 7)).astype(np.float32)
    nodes = [
        helper.make_node("MatMul", ["obs", "w"], ["actions"]),
        helper.make_node("Min", ["time_step", "last"], ["clamped"]),
        helper.make_node("Cast", ["clamped"], ["whole"], to=TensorProto.INT64),
        helper.make_node("Reshape", ["whole", "one"], ["frame"]),
        *(helper.make_node("Gather", [f"all_{name}", "frame"], [name]) for name in CLIP),
    ]
    constants = {f"all_{name}": rows.astype(np.float32) for name, rows in CLIP.items()}
    constants |= {"w": weights, "last": np.float32([FRAMES - 1]), "one": np.array([1])}
    outputs = {"actions": [1, 7]} | {name: [1, *rows.shape[1:]] for name, rows in CLIP.items()}
    metadata = {key: ",".join(["2.000"] * 7) for key in ("joint_stiffness", "joint_damping")}
    metadata |= {
        "joint_names": ",".join(JOINTS),
        "default_joint_pos": ",".join(["0.100"] * 7),
        "command_names": "motion",
    }
    metadata |= {"anchor_body_name": anchor, "body_names": ",".join(BODIES), "observation_names": terms}
    model = network(nodes, {"obs": [1, inputs], "time_step": [1, 1]}, outputs, constants)
    write_mjlab(folder / "kick.onnx", model, **metadata | changes)
    return weights


@pytest.mark.parametrize("robot", [BIPED, None])
def test_it_follows_the_clip_from_its_own_heading_and_holds_the_last_frame(tmp_path, robot):
    weights = write(
        tmp_path, "command,motion_anchor_ori_b,base_ang_vel", 26, observation_history_lengths="1.000,1.000,2.000"
    )
    first, rates = next(samples(JOINTS)), []

    def loop(sample):
        frame = min(sample.index, FRAMES - 1)
        rates.extend([sample.gyro] * (1 if rates else 2))
        anchor = seen_by_torso(sample, first, ROTATIONS[3 * frame + 1], ROTATIONS[1])
        return (
            np.concatenate([CLIP["joint_pos"][frame], CLIP["joint_vel"][frame], anchor, *rates[-2:]]) @ weights / 2
            + 0.1
        )

    runner = imported(tmp_path, robot)
    assert (runner.spec.motion.frames, runner.spec.network.recurrent) == (FRAMES, [])
    for _ in range(2):
        assert_acts_like(runner, loop, JOINTS)
        runner.reset()
        rates.clear()


def test_the_anchors_pose_is_that_of_mujoco_while_the_robot_moves(tmp_path):
    write(tmp_path, "motion_anchor_pos_b,motion_anchor_ori_b", 9, anchor="chest")
    runner, model = imported(tmp_path, BIPED), mujoco.MjModel.from_xml_path(str(BIPED))
    data, velocity = mujoco.MjData(model), np.array([0.5, -1, 0.2])
    for sample in samples(JOINTS, 9):
        imu = [3, 4, 1] + velocity * 0.02 * sample.index
        data.qpos[:7] = [*imu - sample.rotation.apply(model.site("imu").pos), *np.roll(sample.rotation.as_quat(), 1)]
        data.qpos[[model.joint(name).qposadr[0] for name in JOINTS]] = sample.q(JOINTS)
        mujoco.mj_kinematics(model, data)
        place, chest = data.body("chest").xpos.copy(), Rotation.from_quat(np.roll(data.body("chest").xquat, -1))
        if sample.index == 0:
            start, turn = place, Rotation.from_euler("z", chest.as_euler("ZYX")[0] - ROTATIONS[2].as_euler("ZYX")[0])
        frame = min(sample.index, FRAMES - 1)
        wanted = start + turn.apply(CLIP["body_pos_w"][frame, 2] - CLIP["body_pos_w"][0, 2])
        seen = (chest.inv() * turn * ROTATIONS[3 * frame + 2]).as_matrix()[:, :2].ravel()
        body = {"orientation": sample.rotation.as_quat(), "linear_velocity": sample.rotation.inv().apply(velocity)}
        step(runner, sample.q(JOINTS), **body)
        assert runner.frame[:9] == pytest.approx([*chest.inv().apply(wanted - place), *seen], abs=1e-5)
    assert "drifts" in runner.assumed


def test_renaming_reaches_the_anchors_joints(tmp_path):
    write(tmp_path, "motion_anchor_ori_b", 6, joint_names=",".join(JOINTS).replace("waist", "spine"))
    spec = imported(tmp_path, BIPED, rename=["spine*=waist*"]).spec
    assert [hinge["joint"] for hinge in spec.observation[0].params["chain"]] == WAIST


def test_an_anchor_of_unknown_place_and_a_network_without_a_clip_are_refused(tmp_path):
    write(tmp_path, "motion_anchor_ori_b", 6, anchor="chest")
    with pytest.raises(InputError, match=r"between the IMU and 'chest'.*--robot"):
        imported(tmp_path, robot=None)
    write_mjlab(tmp_path / "kick.onnx", anchor_body_name="pelvis", body_names="pelvis")
    with pytest.raises(InputError, match="tracks a motion clip, but holds none"):
        imported(tmp_path, robot=None)
