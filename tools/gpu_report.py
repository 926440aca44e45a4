"""Runs every GPU test and benchmark within a time limit, and writes one table. `make gpu-report` calls it.

It needs only the standard library, so that it can name the packages that are missing.
"""

import argparse
import ast
import ctypes
import json
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
PASSED, FAILED, NOT_RUN = "passed", "FAILED", "not run"
_SECONDS_FOR_TESTS, _SECONDS_FOR_A_BENCHMARK, _SECONDS_IN_ALL = 240, 120, 560
_PACKAGES = ("onnxruntime-gpu", "onnxruntime", "torch", "mujoco", "mujoco-warp", "gymnasium", "rclpy")
_MISSING = re.compile(r"No module named '(\w+)|could not import '(\w+)|(\w+) is not installed for")
_BUILT_WITHOUT_CUDA = {
    "ONNX Runtime has no CUDA support": "onnxruntime-gpu",
    "was built without CUDA": "torch with CUDA",
    "Torch not compiled with CUDA": "torch with CUDA",
}
_BRIEF = "validation={times: 1, episodes: 2, test_episodes: 2}"


class Row(NamedTuple):
    """One line of the table."""

    name: str
    outcome: str
    details: str


class Finished(NamedTuple):
    """What a command left. `status` is None if it ran out of time."""

    status: int | None
    stdout: str
    stderr: str


def gpu_name() -> str | None:
    """Return the first GPU and the CUDA version of its driver, if there is one."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    name, version = ctypes.create_string_buffer(256), ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGetName(name, len(name), 0) or cuda.cuDriverGetVersion(ctypes.byref(version)):
        return None
    return f"{name.value.decode()} (driver for CUDA {version.value // 1000}.{version.value % 1000 // 10})"


def describe_machine(gpu: str) -> str:
    """Return the hardware, and the versions of the packages that matter."""
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    versions = {each.name.lower().replace("_", "-"): each.version for each in metadata.distributions()}
    packages = "".join(f", {name} {versions[name]}" for name in _PACKAGES if name in versions)
    return f"{gpu}; {len(os.sched_getaffinity(0))} cores of {models[0]}; Python {platform.python_version()}{packages}."


def run_python(arguments: list[str], deadline: float) -> Finished:
    """Run Python in the checkout, and end it with all its children at a monotonic time."""
    if time.monotonic() >= deadline:
        return Finished(None, "", "")
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            stdout, stderr = process.communicate(timeout=deadline - time.monotonic())
        except subprocess.TimeoutExpired as late:
            return Finished(None, *((text or b"").decode(errors="replace") for text in (late.stdout, late.stderr)))
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    return Finished(process.returncode, stdout, stderr)


def missing_package(text: str) -> str:
    """Return "needs PACKAGE" if an error is for want of one, or else nothing."""
    for words, package in _BUILT_WITHOUT_CUDA.items():
        if words in text:
            return f"needs {package}"
    found = _MISSING.search(text)
    name = next(filter(None, found.groups())) if found else ""
    return f"needs {name}" if name not in ("", "thrust_rl_ros", "support") else ""


def failure_row(name: str, finished: Finished) -> Row:
    """Return the row of a command that gave no result."""
    output = f"{finished.stdout}\n{finished.stderr}".strip()
    if finished.status is None:
        print(f"{name} ran out of time after this output:\n{output}", file=sys.stderr)
        return Row(name, FAILED, "ran out of time")
    if needs := missing_package(output):
        return Row(name, NOT_RUN, needs)
    print(output, file=sys.stderr)
    return Row(name, FAILED, output.rpartition("\n")[2] or f"status {finished.status}")


def files_with_gpu_tests(folder: Path) -> Iterator[Path]:
    """Yield the test files that use the fixture `device` or the marker `gpu`."""
    for path in sorted(folder.rglob("test_*.py")):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        has_fixture = any(isinstance(node, ast.arg) and node.arg == "device" for node in nodes)
        if has_fixture or any(isinstance(node, ast.Attribute) and node.attr == "gpu" for node in nodes):
            yield path


def run_tests(path: Path, deadline: float) -> Row:
    """Run the GPU tests of one file, in a process of their own: a CUDA error spoils all that follows it."""
    name = os.path.relpath(path, ROOT)
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        options = ["-q", "-m", "gpu", "-p", "no:cacheprovider", f"--junitxml={report}", f"--basetemp={folder}/tmp"]
        finished = run_python(["-m", "pytest", *options, str(path)], deadline)
        cases = (
            list(ElementTree.parse(report).iter("testcase")) if finished.status is not None and report.exists() else []
        )
    if not cases:
        return failure_row(name, finished)
    outcomes = Counter(map(_outcome_of, cases))
    kinds = {kind for kind, _ in outcomes}
    if FAILED in kinds:
        print(finished.stdout, file=sys.stderr)
    details = "; ".join(f"{count} {kind}{why and f' ({why})'}" for (kind, why), count in outcomes.items())
    return Row(name, next(kind for kind in (FAILED, PASSED, NOT_RUN) if kind in kinds), details)


def _outcome_of(case: ElementTree.Element) -> tuple[str, str]:
    for note in case:
        if note.tag in ("failure", "error", "skipped"):
            message = note.get("message", "")
            if needs := missing_package(message if note.tag == "failure" else f"{message} {note.text}"):
                return NOT_RUN, needs
            return (NOT_RUN, message.partition(":")[0]) if note.tag == "skipped" else (FAILED, case.get("name", ""))
    return PASSED, ""


def step_rows(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Describe each network of `bench step`."""
    for network in result["networks"]:
        prefix = "cuda_" * (network["device"] == "cuda")
        parts = [
            f"{title}: step {times[f'{prefix}step_us']:.0f} µs, plain run {times[f'{prefix}bare_us']:.0f} µs, "
            f"step on the CPU {times['step_us']:.0f} µs"
            for title, times in (("hot", network), ("paced", network["paced"]))
        ]
        yield f", {network['weights']:,} weights", "; ".join([network["backend"], *parts])


def latency_rows(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Describe `bench latency`."""
    nodes = (
        f"{name}: p50 {each['p50_ms']:.2f} ms, p99 {each['p99_ms']:.2f} ms" for name, each in result["nodes"].items()
    )
    yield "", "; ".join([f"on {result['device']}", *nodes, f"{result['missed_deadlines']} missed deadlines"])


def training_rows(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Describe a short run of `train`."""
    yield "", f"{result['steps'] / result['seconds']:,.0f} steps a second over {result['steps']:,} steps"


def warp_rows(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Describe `bench warp`."""
    sides = {
        "ours": "physics=warp",
        "baseline": "bare Warp",
        "cpu_backend": f"CPU backend on {result['threads']} threads",
    }
    speeds = "; ".join(f"{title} {result[f'{side}_per_second']:,.0f}" for side, title in sides.items())
    yield (
        f", {result['robots']} robots",
        f"steps a second: {speeds}; ratio {result['ratio']:.2f}, target {result['target']}",
    )


def run_benchmarks(device: str, deadline: float) -> Iterator[Row]:
    """Run the benchmarks one after another, so that each has the machine to itself."""
    with tempfile.TemporaryDirectory() as folder:
        jobs: list[tuple[str, list[str], Callable[[dict[str, Any]], Iterator[tuple[str, str]]]]] = [
            ("bench step", ["bench", "step", "--sizes", "--rounds=3", f"--device={device}"], step_rows),
            ("bench latency", ["bench", "latency", "--rounds=2", "--seconds=3", f"--device={device}"], latency_rows),
        ]
        for recipe, steps in (("cartpole_dqn", 8000), ("quadruped_ppo", 100_000)):
            for each in dict.fromkeys((device, "cpu")):
                command = ["train", recipe, f"steps={steps}", f"device={each}", _BRIEF, f"--out={folder}/{len(jobs)}"]
                jobs.append((f"train {recipe} on {each}", command, training_rows))
        size = [] if device == "cuda" else ["--robots=8", "--steps=8"]
        jobs.append(("bench warp", ["bench", "warp", "--rounds=3", f"--device={device}", *size], warp_rows))
        for name, arguments, describe in jobs:
            limit = min(deadline, time.monotonic() + _SECONDS_FOR_A_BENCHMARK)
            finished = run_python(["-m", "thrust_rl_ros", *arguments, "--json"], limit)
            if finished.status == 0:
                yield from (Row(name + part, PASSED, text) for part, text in describe(json.loads(finished.stdout)))
            else:
                yield failure_row(name, finished)


def table_of(rows: list[Row]) -> str:
    """Return the rows in Markdown."""
    cells = [[re.sub(r"([|<>\\`*\[\]])", r"\\\1", cell[:400]) for cell in row] for row in rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in [["what", "result", "details"], ["---"] * 3, *cells])


def main() -> int:
    """Return 0 if all that ran passed, 1 if something failed or nothing ran, and 2 without a GPU."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, help="the Markdown file to write")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu tries this script without a GPU")
    arguments = parser.parse_args()
    gpu = gpu_name() if arguments.device == "cuda" else "No GPU"
    if gpu is None:
        print("There is no NVIDIA GPU here, or no driver for it, so nothing was run.", file=sys.stderr)
        return 2
    began = time.monotonic()
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 2)) as pool:
        files = files_with_gpu_tests(ROOT / "test")
        rows = list(pool.map(lambda path: run_tests(path, began + _SECONDS_FOR_TESTS), files))
    rows += run_benchmarks(arguments.device, began + _SECONDS_IN_ALL)
    text = f"# GPU report\n\n{describe_machine(gpu)} It took {time.monotonic() - began:.0f} s.\n\n{table_of(rows)}"
    print(text, end="")
    partial = arguments.report.with_name(f".{arguments.report.name}.partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(arguments.report)
    outcomes = {row.outcome for row in rows}
    return int(FAILED in outcomes or PASSED not in outcomes)


if __name__ == "__main__":
    sys.exit(main())
