"""`thrust-rl bench ppo`, `dqn`, `learner`, `task`, `warp` and `trot`: how fast training is, beside baselines."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

from thrust_rl_ros.cli.common import Outcome, Table, add_subcommand, count, progress, seed
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.interrupts import uninterrupted

_MOST_ROBOTS = 65_536
_SAME_POSE = 0.01  # In m or rad. A GPU adds up its contacts in any order.
# The summary, and the default of --steps.
_BENCHMARKS = {
    "ppo": ("time PPO on CartPole beside Stable-Baselines3", 30_000),
    "dqn": ("time DQN on CartPole beside Stable-Baselines3", 10_000),
    "learner": ("time PPO with a legged robot's networks beside rsl-rl-lib", 24_576),
    "task": ("time the quadruped's task beside bare mujoco.batch", 100_000),
    "warp": ("time the same task on MuJoCo Warp, beside bare Warp and the CPU backend", 100_000),
}


def register(benchmarks: Any) -> None:
    """Add the benchmarks."""
    for name, (summary, steps) in _BENCHMARKS.items():
        run = _run_warp if name == "warp" else partial(_run, name)
        parser = add_subcommand(benchmarks, name, summary, f"bench {name} --rounds 3", run)
        advice = f"environment steps to time in each round; default: {steps}"
        parser.add_argument("--steps", type=count, default=steps, metavar="N", help=advice)
        advice = "how often the sides alternate; default: 5"
        parser.add_argument("--rounds", type=count, default=5, metavar="N", help=advice)
        parser.add_argument("--seed", type=seed, default=0, metavar="N", help="the seed of both sides; default: 0")
        if name == "warp":
            parser.add_argument("--robots", type=count, default=4096, metavar="N", help="how many; default: 4096")
            advice = "where Warp runs; default: a GPU if there is one"
            parser.add_argument("--device", choices=("auto", "cuda", "cpu"), default="auto", help=advice)
    summary = "time the shipped trot's training beside its settings of 0.1.0"
    parser = add_subcommand(benchmarks, "trot", summary, "bench trot --seed 10", _run_trot)
    parser.add_argument("--seed", type=seed, default=0, metavar="N", help="the seed of both sides; default: 0")
    advice = "the share of each side's steps to train for; default: 1"
    parser.add_argument("--scale", type=float, default=1.0, metavar="SHARE", help=advice)


def _benchmark(name: str) -> Callable[[int, int, int, Callable[[float], None]], dict[str, Any]]:
    """Each needs only its own baseline to be installed."""
    if name == "task":
        from thrust_rl_ros.bench.training.task import bench_task

        return bench_task
    if name == "learner":
        from thrust_rl_ros.bench.training.learner import bench_learner

        return bench_learner
    from thrust_rl_ros.bench.training.cartpole import bench_cartpole

    return partial(bench_cartpole, name)


def _run(name: str, arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        benchmark = _benchmark(name)
    with progress("timing", 1) as advance:
        result = benchmark(arguments.steps, arguments.rounds, arguments.seed, advance)
    rows, notes = [], []
    for setting, each in result["settings"].items():
        speeds = round(each["baseline_per_second"]), round(each["ours_per_second"])
        target = result["target"][setting] if isinstance(result["target"], dict) else result["target"]
        rows.append((setting, *speeds, *_ratio_and_spread(each), target))
        ours, theirs = (_in_words(each["work"][side]) for side in ("ours", "baseline"))
        fault = f"the ratio is void, since the sides' work differs. Ours: {ours}. The baseline's: {theirs}"
        notes.append(f"{setting}: {f'both sides have {ours}' if each['same_work'] else fault}.")
    text: list[str | Table] = [
        f"Environment steps per CPU second, on one thread. Medians over {arguments.rounds} round(s).",
        Table(("settings", result["baseline"], "thrust_rl_ros", "ratio", "spread", "target"), rows),
        *notes,
    ]
    return Outcome(result, text, passed=all(each["same_work"] for each in result["settings"].values()))


def _run_warp(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.bench.training.race import require_steps
        from thrust_rl_ros.bench.training.warp import bench_warp

    require_steps(arguments.steps)
    if arguments.robots > _MOST_ROBOTS:
        raise InputError(f"give at most {_MOST_ROBOTS} --robots.")
    with progress("timing", 1) as advance:
        result = bench_warp(
            arguments.robots, arguments.steps, arguments.rounds, arguments.seed, arguments.device, advance
        )
    speeds = (round(result[f"{side}_per_second"]) for side in ("baseline", "ours", "cpu_backend"))
    row = (*speeds, *_ratio_and_spread(result), result["target"])
    is_same = result["largest_difference"] < _SAME_POSE
    text: list[str | Table] = [
        f"Steps a second of {result['robots']} robots, with Warp on the {result['device']}. Medians over the rounds.",
        Table((result["baseline"], "physics=warp", "the CPU backend", "ratio", "spread", "target"), [row]),
        f"The poses of bare Warp and of the task differ by at most {result['largest_difference']:.1g}"
        + ("." if is_same else ", so the ratio is void."),
    ]
    return Outcome(result, text, passed=is_same)


def _run_trot(arguments: argparse.Namespace) -> Outcome:
    with uninterrupted():
        from thrust_rl_ros.bench.training.trot import bench_trot

    if not 0 < arguments.scale <= 1:
        raise InputError("give a --scale above 0, and of at most 1.")
    with progress("training", 1) as advance:
        result = bench_trot(arguments.seed, arguments.scale, advance)
    ours = f"The recipe did not get there: its best is {result['our_return']:.1f}."
    if result["ratio"] is not None:
        ours = f"The recipe got there after {result['our_seconds']:.0f} s, which is {result['ratio']:.2f} of that time."
    baseline = (
        f"reached their best validation return of {result['return']:.1f} after {result['baseline_seconds']:.0f} s"
    )
    return Outcome(result, [f"The settings of 0.1.0 {baseline}.", f"{ours} The target is {result['target']}."])


def _ratio_and_spread(figures: dict[str, Any]) -> tuple[str, str]:
    return f"{figures['ratio']:.2f}", f"{figures['ratio_min']:.2f} to {figures['ratio_max']:.2f}"


def _in_words(work: dict[str, int]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {number}" for name, number in work.items())
