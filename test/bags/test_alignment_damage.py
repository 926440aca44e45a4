"""A recording with damaged or missing messages gives finite steps, or one InputError."""

import struct

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from support.rigs import small_policy
from support.robot_logs import LoggedRig, RobotLog
from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.inference.loading import load_policy
from thrust_rl_ros.tasks.bag_dataset import read_bag_dataset
from thrust_rl_ros.tasks.spec import TaskSpec
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.workflows.inspection import inspect_bag

TASK = TaskSpec(
    robot="unused.xml",
    policy={},
    rewards={"tilt": -1, "effort": -1, "action_change": -1, "track_turn_rate": 1},
    terminations={"tilted": None},
    privileged=["joint_velocity"],
)
NUMBERS = [struct.pack("<d", value) for value in (np.nan, np.inf, -1e300, 1e25, 1e19, 0, -1)]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    policy = small_policy(tmp_path_factory.mktemp("policy"), "last_action", limits={"tilt": 0.5})
    rig = LoggedRig(policy, exploration_std=0.1).sway(0.5).sway(0.05, orientation=(0.6, 0, 0, 0.8))
    rig.report()
    rig.loaded = load_policy(policy, "cpu")
    return rig


@pytest.mark.filterwarnings("error")
@settings(max_examples=60, phases=[Phase.generate])
@given(st.integers(0, 2**31), st.sampled_from([0, 0.1, 0.9]), st.sampled_from([0, 0.3, 0.98]), st.booleans())
def test_damage_gives_finite_steps_or_one_error(tmp_path_factory, rig, seed, damaged, lost, has_records):
    generator, log = np.random.default_rng(seed), RobotLog()
    for topic, time, payload in rig.log.messages:
        data = bytearray(payload)
        if generator.random() < damaged:
            # Counted from the end, this falls on a whole number. Bytes 4 to 12 are the stamp.
            end = 12 if generator.random() < 0.2 else len(data) - 8 * int(generator.integers(min(len(data) // 8, 45)))
            data[end - 8 : end] = generator.bytes(8) if end == 12 else NUMBERS[generator.integers(len(NUMBERS))]
        if generator.random() >= lost and (has_records or topic != "/policy/step"):
            log.add(topic, time, bytes(data))
    bag = log.write(tmp_path_factory.mktemp("bag") / "bag.mcap")
    training = inspect_bag(bag, BagSettings(), rig.loaded).training
    try:
        experience = read_bag_dataset([bag], BagSettings(), rig.tables, TASK)
    except InputError:
        assert damaged or lost
        return
    rows = np.flatnonzero(experience.valid)
    assert 0 < len(rows) <= training.steps
    used = [experience.actions[rows], experience.rewards[rows], experience.reward_terms[rows]]
    used += [column[rows + ahead] for column in (experience.frames, experience.privileged) for ahead in (0, 1)]
    assert all(np.isfinite(values).all() for values in used)
