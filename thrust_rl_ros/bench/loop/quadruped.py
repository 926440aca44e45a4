"""The whole loop on the stand-in: record, learn in each of the ways, and score on the same episodes."""

import statistics
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from thrust_rl_ros.bench.loop.perturbed_robot import NOISE, PHYSICS_DT, score, write_stand_in
from thrust_rl_ros.bench.loop.work_folder import kept, wait_for, work_folder
from thrust_rl_ros.learn.api import train
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.sim.record import record_simulated_run
from thrust_rl_ros.utils.files import shipped
from thrust_rl_ros.workflows.calibration.run import calibrate

STARTS = ("unrandomised", "shipped")
ROWS = {
    "none": "no training",
    "more": "more training without bags",
    "bags": "bag-only PPO",
    "control": "the mixed run without its bags",
    "mixed": "bags mixed with simulation",
    "calibrated": "calibrate and retrain",
    "ceiling": "training on the stand-in itself",
}
_SECONDS, _EXPLORATION, _EPISODES, _CLIPS = 600, 0.3, 256, 144
_GAP_TO_CLOSE = 0.7
_RETRAIN = ["quadruped_ppo", "steps=1000000", "ppo.initial_std=0.3", "task.commands.seconds=[1,3]"]
_RETRAIN += [f"task.physics_dt={PHYSICS_DT}"]  # The recipe's coarse step would blur what calibration has found.
# The stand-in scores each policy, so a run's own episodes are kept few.
_BRIEF = ["threads=1", "validation={times: 1, episodes: 8, test_episodes: 8}"]


def bench_loop(out: Path, seeds: int, jobs: int, scale: float, advance: Callable[[float], None]) -> dict[str, Any]:
    """`scale` shortens every part, to try the command out. `advance` gets the share that is done."""
    results = [_folder(out, start, seed) / f"{row}.json" for start in STARTS for seed in range(seeds) for row in ROWS]
    with work_folder(out, {"benchmark": "loop", "scale": scale}, jobs) as pool:
        write_stand_in(out / "stand_in.xml")
        first = pool.submit(_train_unrandomised, out / "unrandomised" / "start", scale)

        def trials_from(start: str, policy: Path) -> list[Future[dict[str, dict[str, Any]]]]:
            return [pool.submit(run_trial, out, scale, start, policy, seed) for seed in range(seeds)]

        # The shipped policy's trials run while the other start is trained.
        trials = {"shipped": trials_from("shipped", shipped("models/quadruped_walk.onnx"))}
        wait_for([first], results, advance)
        trials["unrandomised"] = trials_from("unrandomised", first.result())
        wait_for([each for own in trials.values() for each in own], results, advance)
    starts = {start: summarise([future.result() for future in trials[start]]) for start in STARTS}
    return {"simulated": True, "seeds": seeds, "starts": starts, "passed": all(starts[STARTS[0]]["targets"].values())}


def run_trial(out: Path, scale: float, start: str, policy: Path, seed: int) -> dict[str, dict[str, Any]]:
    """Return each row's score. Only the ceiling, the recording and the score ever read the stand-in."""
    folder, stand_in = _folder(out, start, seed), out / "stand_in.xml"
    bag, model = folder / "recording.mcap", folder / "calibrated.xml"
    folder.mkdir(parents=True, exist_ok=True)
    if not bag.exists():
        record_simulated_run(policy, stand_in, bag, _SECONDS * scale, seed=seed, exploration=_EXPLORATION, noise=NOISE)
    fit = partial(
        calibrate, bag, shipped("models/quadruped.xml"), model, seed=seed, clips=max(12, round(_CLIPS * scale))
    )
    kept(folder / "calibration.json", lambda: fit().to_json())
    runs = {
        "more": _RETRAIN,
        "bags": ["quadruped_bags_ppo", f"bags={bag}"],
        "control": ["quadruped_bags_ppo", "from_bags=null"],
        "mixed": ["quadruped_bags_ppo", f"bags={bag}", "from_bags.share=0.5"],
        "calibrated": [*_RETRAIN, f"task.robot={model}"],
        "ceiling": [*_RETRAIN, f"task.robot={stand_in}"],
    }
    common = [f"start={policy}", f"seed={seed}", *_BRIEF, *["task.randomise=null"] * (start == "unrandomised")]

    def scored(row: str) -> dict[str, Any]:
        trained = _train(runs[row][0], [*common, *runs[row][1:]], folder / row, scale) if row in runs else policy
        return score(trained, stand_in, max(2, round(_EPISODES * scale)), seed)

    return {row: kept(folder / f"{row}.json", partial(scored, row)) for row in ROWS}


def summarise(trials: list[dict[str, dict[str, Any]]]) -> dict[str, Any]:
    """Return the rows over all seeds, and which targets they meet."""
    rows: dict[str, dict[str, Any]] = {}
    for row in ROWS:
        errors = [trial[row]["error"] for trial in trials]
        counts = {name: sum(trial[row][name] for trial in trials) for name in ("falls", "episodes")}
        rows[row] = {"error": statistics.fmean(errors), "errors": errors, **counts}
    error = {row: rows[row]["error"] for row in ROWS}
    gap = error["none"] - error["ceiling"]
    for row in ROWS:
        rows[row]["gap_closed"] = (error["none"] - error[row]) / gap if gap > 0 else None
    targets = {
        "calibrating closes 70% of the gap": (rows["calibrated"]["gap_closed"] or 0.0) >= _GAP_TO_CLOSE,
        "bags alone beat no training": error["bags"] < error["none"],
        "the mixed run beats both runs without bags": error["mixed"] < min(error["more"], error["control"]),
    }
    for row in ("bags", "mixed", "calibrated"):
        targets[f"{ROWS[row]} falls no more often"] = rows[row]["falls"] <= rows["none"]["falls"]
    return {"rows": rows, "targets": targets}


def _folder(out: Path, start: str, seed: int) -> Path:
    return out / start / f"seed_{seed}"


def _train_unrandomised(out: Path, scale: float) -> Path:
    return _train("quadruped_ppo", ["task.randomise=null", *(_BRIEF if scale < 1 else ["threads=1"])], out, scale)


def _train(recipe: str, overrides: list[str], out: Path, scale: float) -> Path:
    steps = max(1, round(load_recipe(recipe, overrides).steps * scale))
    others = [override for override in overrides if not override.startswith("steps=")]
    result = train(recipe, [*others, f"steps={steps}"], out=out)
    # The stand-in judges what was learnt, whatever the run's own few episodes say.
    return Path(result["candidate"] or result["policy"])
