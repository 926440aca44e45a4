"""The shipped policies do their job with 20 ms of delay."""

import numpy as np
import pytest

from support import MODELS
from support.rigs import SimRig
from support.training import factory_of
from support.walking import drive, walk
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.sim.robot import Noise

WALKER = (MODELS / "quadruped_walk.onnx", MODELS / "quadruped.xml")
COMMANDS = [
    *((forward, 0, 0) for forward in (-0.5, -0.2, 0.2, 0.5, 1)),
    *((0, sideways, 0) for sideways in (-0.4, 0.4)),
    *((0, 0, turn) for turn in (-1, 1)),
    (1, 0.4, 1),
    (1, -0.4, 1),
    (-0.5, 0.4, -1),
    (-0.5, -0.4, -1),
]


@pytest.mark.parametrize("command", COMMANDS, ids=str)
def test_the_quadruped_tracks_its_command(command):
    error = walk(*WALKER, command)[0].mean(axis=0) - command
    assert np.hypot(*error[:2]) < 0.1
    assert abs(error[2]) < 0.15


def test_the_quadruped_stands_still_on_noisy_sensors():
    _, heights, places = walk(*WALKER, (0, 0, 0), noise=Noise(0.005, 0.2, 0.01, 0.05))
    assert heights.max() < 0.002
    assert np.ptp(places, axis=0).max() < 0.02


def test_the_quadruped_trots_and_lifts_its_feet():
    heights = walk(*WALKER, (0.5, 0, 0))[1]
    assert heights.reshape(-1, 20, 4).max(axis=1).min() > 0.04
    together = np.corrcoef(heights.T)
    assert min(together[0, 3], together[1, 2]) > 0.8
    assert max(together[0, 1], together[0, 2]) < -0.3


def test_the_cart_balances_its_pole_and_stays_near_the_middle():
    states = [
        robot.data.qpos.copy()
        for robot in drive(MODELS / "cart_pole_balance.onnx", MODELS / "cart_pole.xml", (0, 0, 0), 60)
    ]
    assert (np.abs(states).max(axis=0) < [0.5, 0.15]).all()


@pytest.mark.parametrize(
    ("policy", "recipe"), [("quadruped_walk", "quadruped_ppo"), ("cart_pole_balance", "cart_pole_robot_dqn")]
)
def test_a_shipped_policy_has_the_contract_of_its_recipe_and_reads_only_real_sensors(policy, recipe):
    spec, tables = read_policy(MODELS / f"{policy}.onnx").spec, factory_of(recipe).tables
    assert spec.model_dump(exclude={"statistics"}) == tables.spec.model_dump(exclude={"statistics"})
    assert spec.statistics.samples > 10_000
    assert tables.depth > 1
    assert set(tables.needed_by) <= {"joint_position", "joint_velocity", "orientation", "angular_velocity", "command"}


@pytest.mark.parametrize("delay", [0, 0.004])
def test_the_quadruped_does_not_buzz_after_stand_lie_and_run(delay):
    rig = SimRig(delay=delay)
    rig.run(0.1)
    for request, seconds in (("stand", 2), ("lie", 4), ("run", 6)):
        rig.supervisor.ask(request)
        rig.run(seconds)
    # A swing from one step to the next, as apart from the slow drift of a robot that settles.
    assert np.abs(np.diff(rig.rows("joint_commands")[-50:, 0], 2, axis=0)).max() < 0.002


@pytest.mark.parametrize("policy", ["quadruped_walk", "cart_pole_balance"])
def test_a_shipped_policy_has_passed_its_check(policy):
    assert read_policy(MODELS / f"{policy}.onnx").evidence.simulation.outcome == "passed"
