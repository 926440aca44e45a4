"""DQN and cloning from bags alone, which were recorded from the shipped cart with many random actions."""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from thrust_rl_ros.bench.loop.work_folder import kept, wait_for, work_folder
from thrust_rl_ros.learn.api import train
from thrust_rl_ros.learn.envs.factory import make_env_factory
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.learn.runner.evaluation import evaluate
from thrust_rl_ros.learn.runner.warm_start import read_start
from thrust_rl_ros.sim.record import record_simulated_run
from thrust_rl_ros.sim.robot import Noise, SimulatedRobot
from thrust_rl_ros.utils.files import shipped

LOGS = {"disturbed": "the policy with random actions", "random": "random actions only"}
TARGET = 0.8
_RECIPE = "cart_pole_bags_dqn"
_METHODS = {"dqn": [], "cloning": ["algorithm=bc", "dqn=null"]}
_SECONDS, _PROBE_SHARE, _LONGEST_TRY, _EPISODES, _CLONING_STEPS = 600, 0.1, 10.0, 256, 500_000
_NOISE = Noise(joint_position=0.002, joint_velocity=0.02)
_FAILED_BEYOND = (1.4, 0.5)  # The recipe's terminations: the cart's place, and the pole's angle.
_PLACED_WITHIN, _RELEASED_WITHIN = (0.8, 0.1), 0.2
_SEED = 1_000_003


def bench_cart(out: Path, seeds: int, jobs: int, scale: float, advance: Callable[[float], None]) -> dict[str, Any]:
    """`scale` shortens every part, to try the command out. `advance` gets the share that is done."""
    parts = ("recording", *_METHODS)
    results = [_folder(out, log, seed) / f"{part}.json" for log in LOGS for seed in range(seeds) for part in parts]
    with work_folder(out, {"benchmark": "cart", "scale": scale}, jobs) as pool:
        undisturbed = _time_upright(shipped("models/cart_pole_balance.onnx"), scale)
        trials = {log: [pool.submit(_trial, out, scale, undisturbed, log, n) for n in range(seeds)] for log in LOGS}
        wait_for([each for own in trials.values() for each in own], results, advance)
    logs = {
        log: {name: [future.result()[name] for future in own] for name in ("epsilon", "recorded", *_METHODS)}
        for log, own in trials.items()
    }
    passed = all(statistics.fmean(each["dqn"]) >= TARGET * undisturbed for each in logs.values())
    return {"simulated": True, "undisturbed": undisturbed, "logs": logs, "target": TARGET, "passed": passed}


def _trial(out: Path, scale: float, undisturbed: float, log: str, seed: int) -> dict[str, Any]:
    folder = _folder(out, log, seed)
    folder.mkdir(parents=True, exist_ok=True)
    bag, epsilons = folder / "recording.mcap", [1.0] if log == "random" else np.linspace(0.05, 1, 20).round(2).tolist()
    result = kept(folder / "recording.json", partial(_record, bag, _SECONDS * scale, epsilons, undisturbed / 3, seed))
    for method in _METHODS:
        result |= kept(folder / f"{method}.json", partial(_learn, method, bag, folder / method, scale, seed))
    return result


def _folder(out: Path, log: str, seed: int) -> Path:
    return out / log / f"seed_{seed}"


def _learn(method: str, bag: Path, out: Path, scale: float, seed: int) -> dict[str, Any]:
    overrides = [f"bags={bag}", f"seed={seed}", "validation.episodes=8", "validation.test_episodes=8"]
    overrides += _METHODS[method]
    steps = _CLONING_STEPS if method == "cloning" else load_recipe(_RECIPE, overrides).steps
    trained = train(_RECIPE, [*overrides, f"steps={max(1, round(steps * scale))}"], out=out)
    return {method: _time_upright(Path(trained["policy"]), scale)}


def _record(bag: Path, seconds: float, epsilons: list[float], longest_mean: float, seed: int) -> dict[str, Any]:
    """Record at the least epsilon whose tries are short enough. A short probe passes over those that are far off."""
    policy, robot = shipped("models/cart_pole_balance.onnx"), shipped("models/cart_pole.xml")
    hooks: dict[str, Any] = {"place": _place, "has_failed": _has_failed, "longest_try": _LONGEST_TRY, "noise": _NOISE}

    def mean_try(length: float, epsilon: float) -> float:
        return statistics.fmean(
            record_simulated_run(policy, robot, bag, length, seed=seed, exploration=epsilon, **hooks)
        )

    for epsilon in epsilons:
        if epsilon != epsilons[-1] and mean_try(seconds * _PROBE_SHARE, epsilon) > 1.2 * longest_mean:
            continue
        if (mean := mean_try(seconds, epsilon)) <= longest_mean:
            break
    return {"epsilon": epsilon, "recorded": mean}


def _place(robot: SimulatedRobot, random: np.random.Generator) -> None:
    """As by hand. Brief tries from one pose would show only a thin slice of the states."""
    robot.data.qpos[:] = random.uniform(-1, 1, 2) * _PLACED_WITHIN
    robot.data.qvel[:] = random.uniform(-1, 1, 2) * _RELEASED_WITHIN


def _has_failed(robot: SimulatedRobot) -> bool:
    return bool((np.abs(robot.data.qpos) > _FAILED_BEYOND).any())


def _time_upright(policy: Path, scale: float) -> float:
    recipe = load_recipe(_RECIPE, [f"start={policy}", "from_bags=null"])
    factory, count = make_env_factory(recipe), max(2, round(_EPISODES * scale))
    episodes = evaluate(read_start(recipe, factory, factory.inputs).policy, factory, count, _SEED, lambda *_: None)
    return statistics.fmean(episode.length for episode in episodes) * factory.tables.spec.control_dt
