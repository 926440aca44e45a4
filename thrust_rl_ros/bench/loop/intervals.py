"""How often the truth about a hidden robot lies within the interval that calibration states."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from thrust_rl_ros.bags.align.recording import Recording
from thrust_rl_ros.bench.loop.work_folder import kept, wait_for, work_folder
from thrust_rl_ros.sim.flaws import SENSOR_NOISE
from thrust_rl_ros.sim.model import load_robot
from thrust_rl_ros.sim.record import record_simulated_run
from thrust_rl_ros.utils.types import unreported
from thrust_rl_ros.workflows.calibration.commands import Gains
from thrust_rl_ros.workflows.calibration.identification import identify
from thrust_rl_ros.workflows.calibration.posterior import quantities
from thrust_rl_ros.workflows.calibration.result import INTERVAL
from thrust_rl_ros.workflows.improve.run import QUICK
from thrust_rl_ros.workflows.improve.stand_in import walkable_flaws

_SECONDS = 45
_LEAST_COVERED = 0.9


def bench_intervals(
    out: Path, walkers: Sequence[tuple[Path, Path]], seeds: range, jobs: int, advance: Callable[[float], None]
) -> dict[str, Any]:
    """The walkers take two seeds each in turn. For each kind of quantity, return the RMS error and the coverage."""
    names = [[str(path) for path in pair] for pair in walkers]
    with work_folder(out, {"benchmark": "calibrate", "walkers": names}, jobs) as pool:
        results = [out / f"seed_{seed}.json" for seed in seeds]
        trials = [
            partial(_trial, path, *walkers[seed // 2 % len(walkers)], seed)
            for path, seed in zip(results, seeds, strict=True)
        ]
        futures = [pool.submit(kept, path, trial) for path, trial in zip(results, trials, strict=True)]
        wait_for(futures, results, advance)
    kinds: dict[str, list[list[float]]] = {}
    for future in futures:
        for name, row in future.result().items():
            kinds.setdefault(name.partition(":")[0], []).append(row)
    rows = {kind: _summary(own) for kind, own in kinds.items()}
    covered = float(np.mean([row["covered"] for row in rows.values()]))
    return {
        "simulated": True,
        "robots": len(seeds),
        "kinds": rows,
        "covered": covered,
        "passed": covered >= _LEAST_COVERED,
    }


def _trial(result: Path, policy: Path, robot: Path, seed: int) -> dict[str, list[float]]:
    """Return each quantity's true change, its error and its stated uncertainty."""
    flaws, model, bag = walkable_flaws(policy, robot, seed, False), load_robot(robot), result.with_suffix(".mcap")
    record_simulated_run(policy, robot, bag, _SECONDS, seed=seed, noise=SENSOR_NOISE, odometry=False, flaws=flaws)
    found = identify([Recording(bag)], model, Gains(), QUICK.clips, seed, 1, unreported)
    true = quantities(model, found.posterior.parameters, flaws.physics(model))
    return {
        name: [true[name] - each.before, each.value - true[name], each.uncertainty]
        for name, each in found.calibration.parameters.items()
    }


def _summary(rows: list[list[float]]) -> dict[str, float]:
    _, errors, uncertainties = np.transpose(rows)
    sizes = dict(zip(("change", "error", "uncertainty"), np.sqrt(np.square(rows).mean(axis=0)).tolist(), strict=True))
    return {"count": len(rows), **sizes, "covered": float(np.mean(np.abs(errors) <= INTERVAL * uncertainties))}
