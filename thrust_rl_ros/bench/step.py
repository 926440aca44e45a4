"""A whole Controller.step beside a bare `session.run` of the same network, on one CPU thread and on CUDA."""

import itertools
import math
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from thrust_rl_ros.bench.humanoid import write_humanoid
from thrust_rl_ros.bench.rounds import alternate, spread
from thrust_rl_ros.contract.network import CompiledPolicy
from thrust_rl_ros.contract.policy_file import PolicyFile, read_policy
from thrust_rl_ros.inference.controller import Controller
from thrust_rl_ros.inference.loading import load_policy
from thrust_rl_ros.inference.reference import as_arguments, plausible_inputs
from thrust_rl_ros.inference.session import open_plain_session

# The hidden layers and the frames of history of each network, from 20 thousand weights to 20 million.
SIZES: Sequence[tuple[Sequence[int], int]] = (
    ((128, 64), 1),
    ((512, 256, 128), 5),
    ((1024, 512, 256), 10),
    ((1536, 1024, 512), 25),
    ((2048, 2048, 1024), 72),
)
_TURNS = 10  # Of each side in a round: the speed of a shared machine drifts within a second.
_MOST_CALLS, _FEWEST_CALLS, _SECONDS_OF_TURN = 100, 5, 0.01

# A function, and the arguments of the calls to time.
Side = tuple[Callable[..., object], Iterator[tuple[Any, ...]]]
Progress = Callable[[float], None]


def bench_step(path: Path | None, device: str, rounds: int, seed: int, on_progress: Progress) -> dict[str, Any]:
    """Time one policy, in a hot loop and at the control period. Times are in microseconds."""
    with tempfile.TemporaryDirectory() as folder:
        if path is None:
            write_humanoid(path := Path(folder, "humanoid.onnx"), seed)
        file, chosen = read_policy(path), load_policy(path, device).runner
        on_cpu = load_policy(path, "cpu").runner if chosen.backend.device == "cuda" else chosen
    policy, generator = CompiledPolicy(file.network, file.spec), random.Random(seed)
    states = [as_arguments(plausible_inputs(policy.tables, generator)) for _ in range(_TURNS * _MOST_CALLS)]
    sides = {"bare": _bare(file, policy, "cpu", seed), "step": (Controller(on_cpu).step, itertools.cycle(states))}
    if chosen is not on_cpu:
        sides["cuda_bare"] = _bare(file, policy, "cuda", seed)
        sides["cuda_step"] = Controller(chosen).step, itertools.cycle(states)

    def one_round() -> tuple[dict[str, float], dict[str, float]]:
        on_cpu.reset()
        chosen.reset()
        return _take_turns(sides, _hot), _take_turns(sides, partial(_paced, file.spec.control_dt))

    hot, paced = zip(*alternate({"all": one_round}, rounds, on_progress)["all"], strict=True)
    return {
        "policy": file.spec.name,
        "weights": sum(math.prod(tensor.dims) for tensor in file.network.graph.initializer),
        "frames": policy.tables.depth,
        "device": chosen.backend.device,
        "backend": chosen.backend.value,
        **summary(hot),
        "paced": summary(paced),
    }


def bench_sizes(device: str, rounds: int, seed: int, on_progress: Progress) -> dict[str, Any]:
    """Time a humanoid of each of SIZES. Progress counts the rounds of all."""
    networks: list[dict[str, Any]] = []
    for hidden, frames in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            write_humanoid(path := Path(folder, "humanoid.onnx"), seed, hidden, frames)
            networks.append(
                bench_step(path, device, rounds, seed, lambda done: on_progress(rounds * len(networks) + done))
            )
    weights = [each["weights"] for each in networks]
    return {
        "device": networks[-1]["device"],
        "networks": networks,
        "gpu_wins_from": gpu_wins_from(weights, networks),
        "paced": {"gpu_wins_from": gpu_wins_from(weights, [each["paced"] for each in networks])},
    }


def summary(rounds: Sequence[dict[str, float]]) -> dict[str, Any]:
    """Return each side's median over the rounds, and the ratios of the step's time to that of the others."""
    times = {name: [each[name] for each in rounds] for name in rounds[0]}
    result: dict[str, Any] = {f"{name}_us": statistics.median(values) for name, values in times.items()}
    if "cuda_step" in times:
        result["cuda_to_cpu"] = spread(times["cuda_step"], times["step"])
        result["cuda_to_bare_cuda"] = spread(times["cuda_step"], times["cuda_bare"])
    return result | spread(times["step"], times["bare"])


def gpu_wins_from(weights: Sequence[int], summaries: Sequence[dict[str, Any]]) -> int | None:
    """Return the smallest size from which on a step is faster on CUDA than on the CPU, if there is one."""
    smallest = None
    for size, each in zip(reversed(weights), reversed(summaries), strict=True):
        if "cuda_to_cpu" not in each or each["cuda_to_cpu"]["ratio"] >= 1:
            break
        smallest = size
    return smallest


def _bare(file: PolicyFile, policy: CompiledPolicy, device: str, seed: int) -> Side:
    session = open_plain_session(file.network.SerializeToString(), device)
    generator = np.random.default_rng(seed)
    inputs = [tensor for tensor, _ in (*policy.observation_inputs, *policy.ports.recurrent)]
    outputs = [policy.ports.action.name, *(produced.name for _, produced in policy.ports.recurrent)]
    feed = {
        tensor.name: generator.uniform(-0.4, 0.4, tensor.shape).astype(tensor_dtype_to_np_dtype(tensor.element_type))
        for tensor in inputs
    }
    session.run(outputs, feed)  # The first run allocates.
    return session.run, itertools.repeat((outputs, feed))


def _take_turns(sides: dict[str, Side], measure: Callable[[Side], float]) -> dict[str, float]:
    turns = alternate({name: partial(measure, side) for name, side in sides.items()}, _TURNS)
    return {name: statistics.median(times) for name, times in turns.items()}


def _hot(side: Side) -> float:
    end = time.monotonic() + _SECONDS_OF_TURN
    durations: list[float] = []
    while len(durations) < _FEWEST_CALLS or (len(durations) < _MOST_CALLS and time.monotonic() < end):
        durations.append(_call(side))
    return statistics.median(durations)


def _paced(period: float, side: Side) -> float:
    time.sleep(period)
    return _call(side)


def _call(side: Side) -> float:
    function, arguments = side[0], next(side[1])
    start = time.perf_counter_ns()
    function(*arguments)
    return (time.perf_counter_ns() - start) / 1e3
