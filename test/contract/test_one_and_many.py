"""A term's quick way for one robot gives what its general one does."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from thrust_rl_ros import RobotState
from thrust_rl_ros.contract.frames import FrameBuilder
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.spec import PolicySpec


@given(st.integers(0, 2**32), st.integers(0, 3), st.booleans())
def test_the_frames_are_the_same_past_the_clips_end_and_after_a_reset(seed, hinges, is_mounted):
    random, joints = np.random.default_rng(seed), ["a", "b", "c"]

    def drawn(*shape):
        return random.normal(size=shape).tolist()

    anchor = {"chain": [{"joint": joint, "axis": drawn(3)} for joint in joints[:hinges]]}
    anchor |= {"orientation": drawn(4)} if is_mounted else {}
    clock = {"period": 0.3, "offsets": [0, 0.4], "standing_below": 1.0, "standing_value": [0, 0, 1, 1]}
    params = {"motion_anchor_orientation": anchor, "gait_phase": clock, "step_count": {"first_step": 2}}
    params |= {"motion_joints": {"joints": ["c", "a"]}, "projected_gravity": {}}
    sizes = {"joint_position": 3, "joint_velocity": 3, "anchor_position": 3, "anchor_orientation": 4}
    spec = PolicySpec(
        **{"control_dt": 0.02, "joint_names": joints, "default_position": 0, "kp": 1, "kd": 1},
        observation=[{"term": term, "params": own} for term, own in params.items()],
        motion={name: drawn(4, size) for name, size in sizes.items()},
    )
    tables = ObservationTables(spec, 3)
    one, many = FrameBuilder(tables), FrameBuilder(tables, 1)
    for step in range(9):
        position, orientation, command = drawn(3), drawn(4), drawn(3)
        expected = many.build(RobotState([position], orientation=[orientation]), [command])[0]
        np.testing.assert_allclose(
            one.build(RobotState(position, orientation=orientation), command), expected, atol=1e-6
        )
        for frames in (one, many):
            frames.commit(np.zeros(3), np.zeros(3))
            if step == 6:
                frames.reset()
