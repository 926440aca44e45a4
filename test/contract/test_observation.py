import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support.policies import DEFAULT, contract, controller, echo, state
from thrust_rl_ros import RobotState
from thrust_rl_ros.contract.frames import FrameBuilder
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.validation import validate


def builder(*terms, robots=None, **changes):
    return FrameBuilder(ObservationTables(validate(PolicySpec, contract(observation=terms, **changes)), 3), robots)


def frames(builder, count, command=(0, 0, 0), **fields):
    rows = []
    for _ in range(count):
        rows.append(builder.build(state(**fields), command).copy())
        builder.commit(np.zeros(3), np.zeros(3))
    return np.array(rows)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ({"term": "angular_velocity", "scale": 0.25}, [0.25, 0.5, -0.75]),
        ({"term": "linear_velocity", "scale": [2, 2, 0.5]}, [8, 10, 3]),
        ({"term": "linear_acceleration"}, [7, 8, 9]),
        ({"term": "joint_position"}, [0.9, 1.8, 3.3]),
        ({"term": "joint_position", "params": {"relative": False}}, [1, 2, 3]),
        ({"term": "joint_position", "params": {"joints": ["ankle", "hip"]}}, [3.3, 0.9]),
        ({"term": "joint_position", "scale": [1, 0, 1]}, [0.9, 0, 3.3]),
        ({"term": "joint_velocity", "params": {"joints": ["knee"]}}, [-20]),
        ({"term": "joint_velocity", "scale": 0.1, "clip": [-15, 15]}, [1, -1.5, 1.5]),
        ({"term": "joint_velocity", "scale": 0.1, "clip": [-2.5, 2.5], "order": "scale_then_clip"}, [1, -2, 2.5]),
        ({"term": "joint_velocity", "scale": -1, "clip": [0, None]}, [-10, 0, -30]),
        ({"term": "joint_velocity", "clip": [[0, 1], [-math.inf, 0], [40, 50]]}, [1, -20, 40]),
        ({"term": "extra", "params": {"key": "scan", "size": 2}, "scale": 2}, [1, 3]),
    ],
)
def test_terms_give_the_values_worked_out_by_hand(term, expected):
    sample = state(
        joint_position=[1, 2, 3],
        joint_velocity=[10, -20, 30],
        angular_velocity=[1, 2, -3],
        linear_velocity=[4, 5, 6],
        linear_acceleration=[7, 8, 9],
        extra={"scan": [0.5, 1.5]},
    )
    assert builder(term).build(sample, (0, 0, 0)) == pytest.approx(expected)


def test_gravity_points_forward_when_the_nose_is_down_whatever_the_quaternions_length():
    nose_down = np.array([0, math.sin(0.25), 0, math.cos(0.25)])
    for length in (1, -1, 1.01):
        frame = builder({"term": "projected_gravity"}).build(state(orientation=length * nose_down), (0, 0, 0))
        assert frame == pytest.approx([math.sin(0.5), 0, -math.cos(0.5)])


def test_gravity_agrees_with_the_rotation_matrix():
    for quaternion in np.random.default_rng(0).normal(size=(20, 4)):
        unit = quaternion / np.linalg.norm(quaternion)
        frame = builder({"term": "projected_gravity"}).build(state(orientation=unit), (0, 0, 0))
        assert frame == pytest.approx(Rotation.from_quat(unit).as_matrix().T @ [0, 0, -1], abs=1e-6)


def test_the_command_is_limited_before_its_clip_and_scale():
    term = {"term": "command", "scale": [2, 2, -1], "clip": [-0.8, 0.8]}
    limited = builder(term, command_limits=[[-0.5, 1], [-0.3, 0.3], [-0.2, 0.1]])
    assert limited.build(state(), (3, -3, 3)) == pytest.approx([1.6, -0.6, -0.1])


def test_the_gait_clock_has_a_start_offsets_and_a_layout():
    one_leg = builder({"term": "gait_phase", "params": {"period": 0.08, "first_step": 1}})
    assert frames(one_leg, 3) == pytest.approx(np.array([[1, 0], [0, -1], [-1, 0]]), abs=1e-6)
    two_legs = builder({"term": "gait_phase", "params": {"period": 0.08, "offsets": [0, 0.5], "layout": "cos_sin"}})
    assert frames(two_legs, 2) == pytest.approx(np.array([[1, -1, 0, 0], [0, 0, 1, -1]]), abs=1e-6)


def test_the_gait_clock_hides_while_standing_and_keeps_running():
    params = {"period": 0.08, "standing_below": 0.1, "standing_value": [0, -1]}
    clock = builder({"term": "gait_phase", "params": params}, command_limits=[[-1, 1], [0, 0], [-1, 1]])
    assert frames(clock, 1, command=(0.05, 1, 0))[0] == pytest.approx([0, -1])
    assert frames(clock, 1, command=(0.5, 0, 0))[0] == pytest.approx([1, 0], abs=1e-6)


def test_the_last_action_is_raw_or_clipped_and_can_lag(tmp_path):
    terms = [
        {"term": "joint_velocity"},
        {"term": "last_action"},
        {"term": "last_action", "name": "clipped", "params": {"clipped": True}},
    ]
    limited = builder(*terms)
    assert limited.build(state(), (0, 0, 0))[3:] == pytest.approx([0] * 6)
    limited.commit(np.array([5.0, 6, 7]), np.array([1.0, 1, 1]))
    assert limited.build(state(), (0, 0, 0))[3:] == pytest.approx([5, 6, 7, 1, 1, 1])

    lagging = controller(tmp_path, echo(3), observation=[{"term": "joint_velocity", "ages": [1]}])
    seen = [lagging.step(state(joint_velocity=[step] * 3)).action[0] for step in (1, 2, 3)]
    assert seen == [1, 1, 2]


@pytest.mark.usefixtures("users_package")
def test_many_robots_get_the_frames_that_each_would_get_alone():
    names = ("projected_gravity", "joint_position", "command", "last_action", "step_count", "smoothed_range")
    terms = [*({"term": name, "clip": [-1.5, 2]} for name in names), {"term": "gait_phase", "params": {"period": 0.3}}]
    together, alone = builder(*terms, robots=4), [builder(*terms) for _ in range(4)]
    random = np.random.default_rng(1)
    for step in range(6):
        position, orientation, distance, command, action = (random.normal(size=(4, size)) for size in (3, 4, 1, 3, 3))
        if step == 3:
            together.reset([2])
            alone[2].reset()
        batch = together.build(RobotState(position, orientation=orientation, extra={"range": distance}), command)
        together.commit(action, action)
        for row, single in enumerate(alone):
            sample = RobotState(position[row], orientation=orientation[row], extra={"range": distance[row]})
            assert batch[row] == pytest.approx(single.build(sample, command[row]), abs=1e-6)
            single.commit(action[row], action[row])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ({"term": "joint_positon"}, "unknown term 'joint_positon'. Did you mean 'joint_position'"),
        ({"term": "os.system"}, "unknown term 'os.system'"),
        ({"term": "joint_position", "params": {"joints": ["kne"]}}, "joint 'kne' is not in joint_names.*'knee'"),
        ({"term": "joint_position", "params": {"joints": []}}, "it has 0 values"),
        ({"term": "joint_position", "scale": [1, 2]}, "term 'joint_position': scale has 2 values. Give 3"),
        ({"term": "joint_position", "clip": [1, -1]}, "clip.*backwards"),
        ({"term": "joint_position", "clip": 100}, r"clip: give \[low, high\]"),
        ({"term": "joint_position", "histroy_length": 2}, "Did you mean 'history_length'"),
        ({"term": "joint_position", "history_length": 2, "ages": [0]}, "either history_length or ages"),
        ({"term": "joint_position", "history_length": 10**6}, "history_length.*1000"),
        ({"term": "projected_gravity", "params": {"joints": ["hip"]}}, "takes no params"),
        ({"term": "gait_phase"}, "term 'gait_phase': period: this is missing"),
        ({"term": "extra", "params": {"key": "orientation", "size": 4}}, "'orientation' is taken"),
        ({"term": "extra", "params": {"key": "scan", "size": 10**12}}, "under 1000000"),
        ({"term": "extra", "params": {"key": "scan", "size": 10**4}, "history_length": 999}, "more than 1000000"),
    ],
)
def test_a_bad_term_is_named(term, message):
    with pytest.raises(InputError, match=message):
        builder(term)


def test_frame_major_terms_must_share_their_ages():
    terms = ({"term": "command", "ages": [0, 1]}, {"term": "joint_position", "ages": [1, 0]})
    with pytest.raises(InputError, match="frame-major terms"):
        builder(*terms, history={"layout": "frame_major"})


def test_one_default_position_stands_for_every_joint():
    frame = builder({"term": "joint_position"}, default_position=0.1).build(state(), (0, 0, 0))
    assert frame == pytest.approx(np.array(DEFAULT) - 0.1)


def test_euler_angles_are_roll_pitch_and_yaw_whatever_the_quaternions_length():
    for turn in Rotation.random(20, random_state=0):
        frame = builder({"term": "euler_angles"}).build(state(orientation=-1.01 * turn.as_quat()), (0, 0, 0))
        assert frame == pytest.approx(turn.as_euler("xyz"), abs=1e-6)


@pytest.mark.parametrize(
    ("term", "params", "expected"),
    [
        ("constant", {"value": [2, 0.5, -1]}, [4, 1, -2]),
        ("constant", {"value": [2, 0.5, -1], "indices": [2, 2]}, [-2, -2]),
        ("command", {"indices": [2, 0, 1]}, [0.6, 0.2, 0.4]),
        ("joint_position", {"joints": ["ankle", "hip"], "indices": [1, 0]}, [1.8, 6.6]),
        ("gait_phase", {"period": 1, "offsets": [0, 0.5], "indices": [3, 2]}, [-2, 2]),
    ],
)
def test_constants_and_the_parts_of_any_term_in_any_order(term, params, expected):
    made = builder({"term": term, "params": params, "scale": 2})
    assert made.build(state(joint_position=[1, 2, 3]), (0.1, 0.2, 0.3)) == pytest.approx(expected)


@pytest.mark.parametrize("indices", [[3], [-1], []])
def test_a_part_that_the_term_lacks_is_refused(indices):
    with pytest.raises(InputError, match=r"term 'command'.*indices"):
        builder({"term": "command", "params": {"indices": indices}})


@pytest.mark.parametrize(("layout", "last"), [("term_major", [3, 4, 1, 2]), ("frame_major", [3, 1, 4, 2])])
def test_a_delayed_term_is_older_and_keeps_its_place(tmp_path, layout, last, device):
    terms = [{"term": "step_count", "name": str(delay), "delay": delay, "history_length": 2} for delay in (0, 2)]
    fields = {"joint_names": list("abcd"), "default_position": 0, "history": {"layout": layout}}
    policy = controller(tmp_path, echo(4), device, observation=terms, **fields)
    seen = [list(policy.step(RobotState()).action) for _ in range(5)]
    assert (sorted(seen[1]), seen[4]) == ([0, 0, 0, 1], last)
