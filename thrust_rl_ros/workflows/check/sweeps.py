"""Makes one condition worse, step by step, until the robot falls or the supervisor stops it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass

import numpy as np

from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.sim.robot import Noise
from thrust_rl_ros.workflows.check.conditions import Conditions, Push, StepUp
from thrust_rl_ros.workflows.check.result import Margin, SweepPoint, TrialResult

TYPICAL_NOISE = Noise(0.005, 0.25, 0.01, 0.05, 0.05)
_DELAYS = (0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.08, 0.1, 0.12, 0.15, 0.2)
_FRICTIONS = (1.5, 1.0, 0.8, 0.6, 0.5, 0.4, 0.3, 0.2, 0.15, 0.1, 0.05, 0.02)
_SHARES_OF_MASS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0)
_NOISE_FACTORS = (1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0, 16.0, 24.0, 32.0)
_PUSH_SPEEDS = (0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0)
_STEP_HEIGHTS = (*(0.02 * count for count in range(1, 13)), 0.28, 0.32, 0.4)
_STEP_GAPS = (0.3, 0.37)  # They differ by a part of a stride.
_SEEDS = 2
_FIRST_PUSH = 1.0
_SECONDS_PER_PUSH = 2.0
_PUSH_JITTER = 0.5


@dataclass(frozen=True)
class Sweep:
    """One condition that is made harder until the policy fails.

    `start` is the value in the nominal runs, and `conditions` gives those of each run at a value.
    """

    name: str
    unit: str
    start: float
    values: Sequence[float]
    conditions: Callable[[float], list[Conditions]]
    basis: str
    judges_command: bool = True


def plan_sweeps(robot: RobotModel, friction: float, seconds: float, seed: int) -> list[Sweep]:
    """Return the sweeps of a floating robot. `friction` is the ground's own; without any, it is not swept."""
    mass, seeds = float(robot.model.body_subtreemass[robot.base]), [_SEEDS * seed + run for run in range(_SEEDS)]
    noise = "{:g} rad and {:g} rad/s at the joints, {:g} rad and {:g} rad/s at the IMU, {:g} m/s in the odometry"
    sweeps = [
        Sweep(
            "delay",
            "s",
            0.0,
            _DELAYS,
            lambda delay: [Conditions(delay=delay)],
            "on the way to the motors" + f", on top of the model's own {1e3 * robot.delay:.3g} ms" * bool(robot.delay),
        ),
        Sweep(
            "friction",
            "",
            friction,
            [value for value in _FRICTIONS if value < friction],
            lambda value: [Conditions(friction=value)],
            f"at every contact; the model's ground has {friction:.3g}",
        ),
        Sweep(
            "payload",
            "kg",
            0.0,
            [float(f"{share * mass:.2g}") for share in _SHARES_OF_MASS],
            lambda payload: [Conditions(payload=payload)],
            f"on the base of a robot of {mass:.3g} kg",
        ),
        Sweep(
            "noise",
            "x",
            0.0,
            _NOISE_FACTORS,
            lambda factor: [Conditions(noise=_scaled_noise(factor), seed=each) for each in seeds],
            f"{_SEEDS} seeds; 1 x is {noise.format(*astuple(TYPICAL_NOISE))}",
        ),
        Sweep(
            "push",
            "m/s",
            0.0,
            _PUSH_SPEEDS,
            lambda speed: [Conditions(pushes=pushes(speed, seconds, each)) for each in seeds],
            f"{_SEEDS} seeds; {_SEEDS * len(pushes(0.0, seconds, seed))} jumps in the base's velocity, from all sides",
            judges_command=False,
        ),
    ]
    return [sweep for sweep in sweeps if sweep.values]


def step_sweep() -> Sweep:
    """Return the sweep of a step's height, for a robot that walks ahead on flat ground."""
    return Sweep(
        "step",
        "m",
        0.0,
        [round(height, 2) for height in _STEP_HEIGHTS],
        lambda height: [Conditions(step=StepUp(height, gap)) for gap in _STEP_GAPS],
        f"one step up across its way, at {len(_STEP_GAPS)} distances; all its legs must end on top",
        judges_command=False,
    )


def pushes(speed: float, seconds: float, seed: int) -> tuple[Push, ...]:
    """Return pushes at seeded moments, with time to fall after each. Two seeds in a row push opposite ways."""
    times = np.arange(_FIRST_PUSH, max(seconds - _SECONDS_PER_PUSH, 2 * _FIRST_PUSH), _SECONDS_PER_PUSH)
    times += np.random.default_rng(seed).uniform(0, _PUSH_JITTER, len(times))
    return tuple(Push(time, speed, math.pi * (seed + (1 + count) / 2)) for count, time in enumerate(times))


def find_margin(sweep: Sweep, attempt: Callable[[Conditions], TrialResult], on_value: Callable[[int], None]) -> Margin:
    """Try each value in turn, up to the first that fails. `on_value` gets its place before it is tried."""
    held, lost, levels = sweep.start, None, []
    for place, value in enumerate(sweep.values):
        on_value(place)
        runs = []
        for conditions in sweep.conditions(value):
            runs.append(run := attempt(conditions))
            if not run.held:
                levels.append(SweepPoint(value, run.outcome, run.largest_tilt or 0.0))
                return Margin(sweep.unit, held, value, run.reason, lost, sweep.basis, levels)
        strayed = sweep.judges_command and any(run.outcome == "not_followed" for run in runs)
        levels.append(
            SweepPoint(value, "not_followed" if strayed else "ok", max(run.largest_tilt or 0.0 for run in runs))
        )
        held, lost = value, value if strayed and lost is None else lost
    return Margin(sweep.unit, held, None, "", lost, sweep.basis, levels)


def shown(value: float, unit: str) -> str:
    """Return a value of a sweep with its unit."""
    smaller = {"s": f"{1e3 * value:.3g} ms", "m": f"{100 * value:.3g} cm"}
    return smaller.get(unit, f"{value:.4g} {unit}".rstrip())


def _scaled_noise(factor: float) -> Noise:
    return Noise(*(factor * deviation for deviation in astuple(TYPICAL_NOISE)))
