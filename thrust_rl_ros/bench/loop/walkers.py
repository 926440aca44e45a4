"""`improve` on stand-ins: record, improve, and score on the stand-in, which `improve` never sees."""

import resource
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from thrust_rl_ros.bench.loop.scoring import score
from thrust_rl_ros.bench.loop.work_folder import kept, wait_for, work_folder
from thrust_rl_ros.sim.flaws import SENSOR_NOISE
from thrust_rl_ros.sim.record import record_simulated_run
from thrust_rl_ros.workflows.improve.run import FULL, QUICK, improve
from thrust_rl_ros.workflows.improve.stand_in import walkable_flaws
from thrust_rl_ros.workflows.improve.walker import load_walker

_SECONDS, _HOLDS = 600, 48
_MOST_SECONDS, _MOST_QUICK_SECONDS, _MOST_MB, _MOST_STEP_RATIO = 1200, 300, 4000, 1.2


def bench_loop(
    out: Path,
    walkers: Sequence[tuple[Path, Path]],
    seeds: range,
    quick: bool,
    jobs: int,
    scale: float,
    advance: Callable[[float], None],
) -> dict[str, Any]:
    """Try each policy and model on its unchanged robot, and on a stand-in for each seed. No two have the same flaws."""
    for pair in walkers:
        load_walker(*pair)
    trials = [
        (out / f"{place}_{policy.stem}" / f"seed_{own}", policy, robot, own)
        for seed in (*seeds, 0)
        for place, (policy, robot) in enumerate(walkers)
        for own in [seed and seed + 1000 * place]
    ]
    names = [[str(path) for path in pair] for pair in walkers]
    with work_folder(out, {"benchmark": "loop", "scale": scale, "quick": quick, "walkers": names}, jobs) as pool:
        futures = [pool.submit(run_trial, *trial, quick, scale) for trial in trials]
        wait_for(futures, [folder / f"{part}.json" for folder, *_ in trials for part in ("improve", "score")], advance)
    results = sorted((future.result() for future in futures), key=lambda trial: (trial["walker"], trial["seed"]))
    return {"simulated": True, "quick": quick, **summarise(results, quick)}


def run_trial(folder: Path, policy: Path, robot: Path, seed: int, quick: bool, scale: float) -> dict[str, Any]:
    """Only a biped that reads its velocity gets odometry. `improve` has one core."""
    walker, bag, out = load_walker(policy, robot), folder / "recording.mcap", folder / "better.onnx"
    odometry = not walker.legs or (walker.subject.reads_velocity and walker.record.robot.balances)
    flaws = walkable_flaws(policy, robot, seed, odometry)
    if not bag.exists():
        record_simulated_run(
            policy, robot, bag, _SECONDS * scale, seed=seed, noise=SENSOR_NOISE, odometry=odometry, flaws=flaws
        )

    def improved() -> dict[str, Any]:
        effort, began = QUICK if quick else FULL, time.monotonic()
        if scale < 1:
            effort = replace(effort, clips=max(round(effort.clips * scale), 24), updates=round(effort.updates * scale))
        out.unlink(missing_ok=True)
        result = improve(policy, [bag], robot, out, effort=effort, threads=1).to_json()
        return result | {
            "seconds": time.monotonic() - began,
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        }

    result = kept(folder / "improve.json", improved)
    policies = [policy, out] if result["better"] else [policy]
    scores = kept(
        folder / "score.json", partial(score, policies, robot, flaws, odometry, max(round(_HOLDS * scale), 8))
    )
    return {"walker": folder.parent.name, "seed": seed, **scores} | {
        name: result[name] for name in ("better", "verdict", "seconds", "peak_mb")
    }


def summarise(trials: list[dict[str, Any]], quick: bool) -> dict[str, Any]:
    """Return the trials with the share of the error that is left, and which targets they meet."""
    unchanged = {trial["walker"]: trial["before"]["planar_error"] for trial in trials if not trial["seed"]}
    for trial in trials:
        before, after = trial["before"], trial.get("after", trial["before"])
        trial["is_doubled"] = before["planar_error"] >= 2 * unchanged[trial["walker"]]
        trial["left"], trial["falls_more"] = (
            after["planar_error"] / before["planar_error"],
            after["falls"] > before["falls"],
        )
    targets = {
        "an error that the flaws double is halved, with no more falls": all(
            trial["left"] <= 0.5 and not trial["falls_more"] for trial in trials if trial["is_doubled"]
        ),
        "no policy that is called better is worse": not any(
            trial["left"] > 1 or trial["falls_more"] for trial in trials
        ),
        "a run keeps to its time and memory": all(
            trial["seconds"] <= (_MOST_QUICK_SECONDS if quick else _MOST_SECONDS) and trial["peak_mb"] <= _MOST_MB
            for trial in trials
        ),
        "the node's step grows by at most 20%": all(trial.get("step_ratio", 1) <= _MOST_STEP_RATIO for trial in trials),
    }
    return {"trials": trials, "targets": targets, "passed": all(targets.values())}
