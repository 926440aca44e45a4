"""A whole Controller.step beside a bare `session.run` of the same network on one CPU thread."""

import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx.helper import tensor_dtype_to_np_dtype

from thrust_rl_ros.bench.humanoid import write_humanoid
from thrust_rl_ros.contract.compiled import CompiledPolicy
from thrust_rl_ros.contract.file import read_policy
from thrust_rl_ros.control.controller import Controller
from thrust_rl_ros.control.reference import as_arguments, plausible_inputs
from thrust_rl_ros.errors import InputError

_HOT_CALLS = 1000
_PACED_CALLS = 5
_MAX_ROUNDS = 1000

# A function, and the arguments of the calls to time.
Side = tuple[Callable[..., object], list[tuple[Any, ...]]]


def bench_step(
    path: Path | None, device: str, rounds: int, seed: int, on_progress: Callable[[float], None]
) -> dict[str, Any]:
    """Alternate the two sides, in a hot loop and at the control period. Times are in microseconds."""
    if not 1 <= rounds <= _MAX_ROUNDS or seed < 0:
        raise InputError(f"give --rounds from 1 to {_MAX_ROUNDS}, and a --seed of 0 or more.")
    with tempfile.TemporaryDirectory() as folder:
        if path is None:
            write_humanoid(path := Path(folder, "humanoid.onnx"), seed)
        controller = Controller.load(path, device)
        file = read_policy(path)
    policy = CompiledPolicy(file.network, file.spec)
    generator = random.Random(seed)
    states = [as_arguments(plausible_inputs(policy.tables, generator)) for _ in range(_HOT_CALLS)]
    sides = {"bare": _bare(file.network.SerializeToString(), policy, seed), "step": (controller.step, states)}

    hot: dict[str, list[float]] = {name: [] for name in sides}
    paced: dict[str, list[float]] = {name: [] for name in sides}
    for done in range(rounds):
        controller.reset()
        for name in sorted(sides, reverse=done % 2 == 1):
            hot[name].append(_median_call(sides[name], _HOT_CALLS, 0.0))
            paced[name].append(_median_call(sides[name], _PACED_CALLS, file.spec.control_dt))
        on_progress(done + 1)
    return {"policy": file.spec.name, "device": controller.device, **_summary(hot), "paced": _summary(paced)}


def _bare(model: bytes, policy: CompiledPolicy, seed: int) -> Side:
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    generator = np.random.default_rng(seed)
    inputs = [tensor for tensor, _ in (*policy.observation_inputs, *policy.ports.recurrent)]
    outputs = [policy.ports.action.name, *(produced.name for _, produced in policy.ports.recurrent)]
    feed = {
        tensor.name: generator.uniform(-0.4, 0.4, tensor.shape).astype(tensor_dtype_to_np_dtype(tensor.element_type))
        for tensor in inputs
    }
    return session.run, [(outputs, feed)] * _HOT_CALLS


def _median_call(side: Side, calls: int, pause: float) -> float:
    function, arguments = side
    durations = []
    for each in arguments[:calls]:
        if pause:
            time.sleep(pause)
        start = time.perf_counter_ns()
        function(*each)
        durations.append(time.perf_counter_ns() - start)
    return statistics.median(durations) / 1e3


def _summary(times: dict[str, list[float]]) -> dict[str, float]:
    ratios = [step / bare for step, bare in zip(times["step"], times["bare"], strict=True)]
    return {
        "bare_us": statistics.median(times["bare"]),
        "step_us": statistics.median(times["step"]),
        "ratio": statistics.median(ratios),
        "ratio_min": min(ratios),
        "ratio_max": max(ratios),
    }
