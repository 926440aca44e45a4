"""MuJoCo Warp gives what the CPU backend gives. All share one model, since each needs its kernels compiled."""

import json

import numpy as np
import pytest
import torch

from support.training import factory_of, run_trainer, short
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.learn.envs.device_env import training_environments
from thrust_rl_ros.utils.device_array import DeviceArray

pytest.importorskip("mujoco_warp")
pytestmark = pytest.mark.timeout(600)

EVERYTHING = [
    "task.episode_seconds=0.3",
    "task.commands.seconds=0.1",
    "task.randomise.push_seconds=0.1",
    "task.randomise.kp=[0.8, 1.2]",
    "task.randomise.encoder_zero=0.02",
    "task.rewards.air_time=1",
    "task.rewards.gait_clearance=1",
    "task.policy.action.low_pass=0.02",
    "task.policy.observation.0={term: height_scan, params: {resolution: 0.4}}",
]


def environments(physics, device, *overrides):
    factory = factory_of("quadruped_ppo", *overrides, f"physics={physics}", f"device={device}")
    return training_environments(factory, 4, torch.device(device), seed=3)


def actions_for(steps, device):
    return 0.5 * torch.randn(steps, 4, 12, generator=torch.Generator().manual_seed(0)).to(device)


def test_both_backends_give_the_same_states_rewards_and_randomisation_and_only_warp_stays_there(device, monkeypatch):
    on_cpu, on_warp = (environments(physics, device, *EVERYTHING) for physics in ("mujoco_cpu", "warp"))
    copies, to_host, episodes = [], DeviceArray.__array__, 0
    monkeypatch.setattr(DeviceArray, "__array__", lambda *given, **named: copies.append(1) or to_host(*given, **named))
    for actions in actions_for(40, device):
        copies.clear()
        expected, step = on_cpu.step(actions), on_warp.step(actions)
        assert len(copies) == 2  # Which episodes have ended, and the figures for the metrics.
        assert step.next_observations.device.type == step.rewards.device.type == device
        assert torch.equal(step.truncated, expected.truncated)
        assert step.report.info["reward_terms"] == pytest.approx(expected.report.info["reward_terms"], abs=5e-3)
        assert torch.allclose(step.rewards, expected.rewards, atol=2e-4)
        assert torch.allclose(step.next_observations, expected.next_observations, atol=2e-3)
        assert torch.allclose(on_warp.observations, on_cpu.observations, atol=2e-3)
        assert on_warp.vector.robots.poses() == pytest.approx(on_cpu.vector.robots.poses(), abs=2e-4)
        episodes += len(step.report.episodes)
    assert episodes == 8
    assert np.array_equal(np.asarray(on_warp.vector.robots.dynamics), on_cpu.vector.robots.dynamics)


def test_a_robot_that_blows_up_ends_its_episode_alone(device):
    robots = environments("warp", device)
    robots.vector.robots._live["qvel"][1] = np.inf
    step = robots.step(actions_for(1, device)[0])
    assert step.terminated.tolist() == step.report.info["unstable"].tolist() == [False, True, False, False]
    assert robots.step(actions_for(1, device)[0]).next_observations.isfinite().all()


@pytest.mark.usefixtures("no_pictures")
def test_a_run_on_warp_resumes_its_episodes(device, tmp_path):
    recipe = short("quadruped_ppo", "physics=warp", f"device={device}", "steps=288")
    whole = run_trainer(recipe, tmp_path / "whole")
    run_trainer(recipe, tmp_path / "broken", stop_at=96)
    broken = run_trainer(recipe, tmp_path / "broken")
    assert broken.note == "resumed at step 96"
    assert broken.run.progress.test_return == pytest.approx(whole.run.progress.test_return, rel=1e-2)


def test_the_benchmark_gives_bare_warp_the_same_physics(device, capsys):
    assert main(["bench", "warp", "--robots=4", "--steps=8", "--rounds=2", f"--device={device}", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["device"], result["robots"]) == (device, 4)
    assert result["largest_difference"] < 1e-4
