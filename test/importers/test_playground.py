import numpy as np
import pytest

from support.importing import assert_acts_like, imported, write_network
from support.published import Case
from thrust_rl_ros.utils.errors import InputError

GO1 = [f"{leg}_{part}_joint" for leg in ("FR", "FL", "RR", "RL") for part in ("hip", "thigh", "calf")]
GO1_POSE, T1 = np.array([0.1, 0.9, -1.8, -0.1, 0.9, -1.8] * 2), [f"joint{index}" for index in range(23)]


def write(folder, inputs, outputs):
    return write_network(folder / "experimental/sim2sim/onnx/net.onnx", inputs, outputs, "continuous_actions")


def write_servos(path, names, pose):
    bodies = "".join(f'<body><joint name="{name}" damping="1.5"/><geom size="0.1"/></body>' for name in names)
    servos = "".join(f'<position joint="{name}" kp="{20 + index}" kv="0.5"/>' for index, name in enumerate(names))
    path.parent.mkdir(parents=True, exist_ok=True)
    keys = f'<key name="other"/><key name="home" qpos="0 0 1 1 0 0 0 {" ".join(map(str, pose))}"/>'
    world = f'<worldbody><body><freejoint/><geom size="0.1"/>{bodies}</body></worldbody>'
    path.write_text(f"<mujoco>{world}<actuator>{servos}</actuator><keyframe>{keys}</keyframe></mujoco>")
    return path


@pytest.mark.parametrize("preset", [None, "playground_go1_getup", "playground_go1_handstand"])
def test_the_go1s_tasks_need_no_other_file(tmp_path, preset):
    weights = write(tmp_path, {None: 48, "playground_go1_getup": 42}.get(preset, 45), 12)
    actions, targets = [np.zeros(12)], []

    def loop(s):
        state = np.concatenate([s.velocity, s.gyro, s.gravity, s.q(GO1) - GO1_POSE, s.dq(GO1), actions[-1], s.command])
        actions.append(state[3 * (preset == "playground_go1_getup") :][: len(weights)] @ weights)
        if preset == "playground_go1_handstand":
            targets.append((targets[-1] if targets else s.q(GO1)) + 0.3 * actions[-1])
            return targets[-1]
        return (s.q(GO1) if preset else GO1_POSE) + actions[-1] / 2

    runner = imported(tmp_path, robot=None, preset=preset)
    assert_acts_like(runner, loop, GO1)
    assert (runner.spec.kp[0], "These come from the preset playground_go1" in runner.assumed) == (35, True)


@pytest.mark.parametrize(("is_in_the_checkout", "choose"), [(True, {}), (False, {"head": "zeroed"})])
def test_the_t1_takes_its_servos_from_a_model_sees_its_head_and_stops_its_clock(tmp_path, is_in_the_checkout, choose):
    weights, pose, actions = write(tmp_path, 85, 23), np.linspace(0, 1, 23), [np.zeros(23)]
    place = "_src/locomotion/t1/xmls/scene_mjx_feetonly_flat_terrain.xml" if is_in_the_checkout else "mine.xml"
    model, seen = write_servos(tmp_path / place, T1, pose), np.arange(23) >= 2 * bool(choose)

    def loop(s):
        phase = 2 * np.pi * 1.5 * 0.02 * s.index + np.array([0, np.pi]) if s.command.any() else [np.pi] * 2
        joints = [(s.q(T1) - pose) * seen, s.dq(T1) * seen, actions[-1]]
        actions.append(
            np.concatenate([s.velocity, s.gyro, s.gravity, s.command, *joints, np.cos(phase), np.sin(phase)]) @ weights
        )
        return pose + actions[-1]

    runner = imported(tmp_path, None if is_in_the_checkout else model, choose=choose)
    assert_acts_like(runner, loop, T1)
    assert (runner.spec.kp[3], runner.spec.kd[3]) == (23, 2)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((45, 12), {}, "45 inputs and 12 outputs. Give --preset"),
        ((85, 23), {}, "names no joints"),
        ((85, 23), {"joints": T1}, r"default_position: only Playground's model.*--set default_position="),
        ((45, 12), {"preset": "playground_go1"}, "not the task of playground_go1"),
        ((48, 12), {"preset": "playground_go2"}, "unknown --preset"),
    ],
)
def test_what_no_file_holds_is_asked_for(tmp_path, shape, options, message):
    write(tmp_path, *shape)
    with pytest.raises(InputError, match=message):
        imported(tmp_path, robot=None, **options)


def test_the_g1s_preset_is_its_published_model(tmp_path):
    case = Case("playground_g1_phase")
    write(tmp_path, 103, 29)
    spec, facts = imported(tmp_path, robot=None).spec, case.facts
    assert (spec.joint_names, list(spec.default_position)) == (facts["joint_names"], facts["default_pose"])
    assert (list(spec.kp), list(spec.kd)) == (facts["kp"], facts["kd"])
