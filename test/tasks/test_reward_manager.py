import math

import numpy as np
import pytest

from support.policies import contract
from thrust_rl_ros.contract.signals import recordable_signals
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.tasks import rewards, terminations
from thrust_rl_ros.tasks.reward_manager import RewardManager, functions_in
from thrust_rl_ros.tasks.spec import TaskSpec
from thrust_rl_ros.utils.errors import InputError

CLOCK = {"term": "gait_phase", "params": {"period": 0.4, "standing_below": 0.1}}
SPEC = PolicySpec(**contract(default_position=1, control_dt=0.02, observation=[CLOCK], limits={"position": [0, 2]}))
# Pitched by 30 degrees, a quarter into the gait's period: the first foot should be at the top of its swing.
STATE = {
    "step": [5],
    "command": [1, 0, 0.5],
    "action": [1, 2, 3],
    "last_action": [1, 0, 0],
    "joint_position": [1, 1.5, 0.04],
    "joint_velocity": [1, -2, 0],
    "joint_effort": [3, 4, 0],
    "orientation": [0, math.sin(math.pi / 12), 0, math.cos(math.pi / 12)],
    "angular_velocity": [1, 2, 1],
    "linear_velocity": [0.7, 0.4, 0.2],
    "base_height": [0.25],
    "foot_height": [0.05, 0],
    "foot_speed": [2, 0.5],
    "foot_contact": [0, 1],
    "body_contact": [1],
    "ground_rise": [0.03, 0.2],
    "air_time": [0.1, 0.4],
    "foot_force": [0, 70],
    "site_position": [1, 0.3, 0.9],
}
REWARDS = {
    "alive": ({}, 1),
    "track_linear_velocity": ({}, math.exp(-1)),
    "track_turn_rate": ({"width": 0.25}, math.exp(-4)),
    "hold_pose": ({"joints": [SPEC.joint_names[1]]}, math.exp(-1)),
    "gait_contact": ({}, 1),
    "gait_height": ({}, math.exp(-0.25)),
    "gait_clearance": ({"width": 0.06}, (0.5 + 1) / 2),
    "air_time": ({}, 0.15),
    "landing_force": ({}, 70),
    "reach": ({"width": 0.25}, math.exp(-4)),
    "goal_distance": ({}, 0.5),
    "vertical_speed": ({}, 0.04),
    "roll_pitch_rate": ({}, 5),
    "tilt": ({}, 0.25),
    "height_error": ({"height": 0.35}, 0.01),
    "joint_deviation": ({}, 0.25 + 0.96**2),
    "joint_speed": ({}, 5),
    "effort": ({}, 25),
    "joint_limit": ({}, 0.06),
    "action_change": ({}, 13),
    "standing_motion": ({}, 0),
    "foot_slip": ({}, 0.25),
    "collision": ({}, 1),
}


def scoring_of(rewards, **task):
    settings = {"robot": "-", "policy": {}, "feet": ["a", "b"], "gait": {"offsets": [0, 0.5]}, "rewards": rewards}
    return RewardManager(TaskSpec(**settings, **task), SPEC)


def score(reward_manager, **changes):
    """Gives a scoring only the signals that it has declared."""
    state = STATE | changes
    return reward_manager(
        reward_manager.derive({name: np.array([state[name]], float) for name in {*reward_manager.needs, "step"}})
    )


@pytest.mark.parametrize("name", functions_in(rewards))
def test_a_reward_has_its_worked_value_from_its_declared_signals_alone(name):
    settings, expected = REWARDS[name]
    assert score(scoring_of({name: {"weight": -3, **settings}})).reward == pytest.approx([-3 * 0.02 * expected])


ENDS = {
    "tilted": ({"angle": 0.5}, {"orientation": [0, 0, 1, 0]}),
    "too_low": ({"height": 0.3}, {"base_height": [0.31]}),
    "strayed": ({"distance": 0.9}, {"joint_position": [1, 1.8, 0.2]}),
    "collided": (None, {"body_contact": [0]}),
}


@pytest.mark.parametrize("name", functions_in(terminations))
def test_a_termination_fires_only_past_its_limit(name):
    settings, safe = ENDS[name]
    reward_manager = scoring_of({"alive": 1}, terminations={name: settings})
    assert [bool(score(reward_manager, **changes).terminated[0]) for changes in ({}, safe)] == [True, False]


def test_the_gait_alternates_and_stops_at_zero_command():
    reward_manager = scoring_of({"gait_contact": 1, "standing_motion": 1})
    assert score(reward_manager, step=[15]).terms[:, 0].tolist() == [0, 0]
    assert score(reward_manager, command=[0, 0, 0]).terms[:, 0].tolist() == [0.5, 3]


def test_terms_add_up_and_the_floor_holds_the_sum_at_zero():
    assert score(scoring_of({"alive": 5, "effort": -1})).reward == pytest.approx([-20 * 0.02])
    assert score(scoring_of({"alive": 5, "effort": -1}, floor_rewards=True)).reward == [0]


def test_what_a_recording_lacks_is_named_with_the_reward_that_needs_it():
    scoring_of({"tilt": -1, "track_linear_velocity": 1, "effort": -1}).require(recordable_signals(), "a recording")
    with pytest.raises(
        InputError, match=r"rewards\.foot_slip needs the signal 'foot_contact', which a recording lacks"
    ):
        scoring_of({"tilt": -1, "foot_slip": -1}).require(recordable_signals(), "a recording")


def test_a_users_reward_comes_from_an_entry_point(users_package):
    assert score(scoring_of({"lean": {"weight": 50, "target": "3e-1"}})).reward == pytest.approx([-0.04])
