"""Random actions, and the probabilities recorded with them."""

import numpy as np
import pytest

from support.policies import limited, linear
from support.rigs import Rig, small_policy, wobble
from thrust_rl_ros import write_policy
from thrust_rl_ros.utils.errors import InputError


def explore(policy, **settings):
    rig = Rig(policy, start_mode="run", guards_off="frozen", **settings)
    rig.supervisor.switcher.active.exploration.generator = np.random.default_rng(0)
    rig.run(20, rate=50, position=wobble([0.1, 0.2, 0.3]))
    return rig, {key: np.array([step[key] for step in rig.steps]) for key in rig.steps[0]}


def test_noise_reaches_the_robot_and_the_last_action_with_its_gaussian_log_density(tmp_path):
    torch = pytest.importorskip("torch")
    rig, steps = explore(small_policy(tmp_path, "last_action"), exploration_std=0.3)
    behaviour = torch.distributions.Normal(torch.tensor(steps["output"]), 0.3)
    assert steps["log_probability"][:, 0] == pytest.approx(behaviour.log_prob(torch.tensor(steps["action"])).sum(1))
    assert (steps["action"] - steps["output"]).std() == pytest.approx(0.3, rel=0.05)
    assert steps["output"] == pytest.approx(steps["frame"][:, :3])
    assert steps["frame"][1:, 12:] == pytest.approx(steps["action"][:-1], abs=1e-6)
    assert rig.rows("joint_commands")[10:, 0].tolist() == steps["action"][10:].tolist()


@pytest.mark.parametrize("weights", [np.eye(3), [[0], [0], [7]]], ids=["scores", "index"])
def test_a_table_gets_random_rows_as_often_as_their_probability_says(tmp_path, weights):
    action = {"joints": ["hip"], "table": [[0], [1], [2]], "offset": 0}
    write_policy(linear(np.array(weights) * 1.0), limited(default_position=-0.0, action=action), tmp_path / "p")
    rig, steps = explore(tmp_path / "p", exploration_epsilon=0.3)
    rows = rig.rows("joint_commands")[10:, 0, 0].astype(int)
    assert np.bincount(rows) / len(rows) == pytest.approx([0.1, 0.1, 0.8], abs=0.03)
    assert np.exp(steps["log_probability"][10:, 0]) == pytest.approx(np.where(rows == 2, 0.8, 0.1))
    with pytest.raises(InputError, match="Set exploration_epsilon"):
        Rig(tmp_path / "p", exploration_std=0.1)


def test_without_exploration_there_is_no_probability(tmp_path):
    rig = Rig(small_policy(tmp_path), start_mode="run")
    rig.run(0.1)
    assert (np.isnan(rig.steps[0]["log_probability"]), "output" in rig.steps[0]) == ([True], False)
    with pytest.raises(InputError, match="Set exploration_std"):
        Rig(tmp_path / "p.onnx", exploration_epsilon=0.1)
