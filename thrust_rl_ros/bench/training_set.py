"""The memory and time that a long recording takes to become a training set, beside a tenth of it."""

import json
import math
import statistics
import struct
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zstandard
from mcap import records
from mcap.data_stream import RecordBuilder

from thrust_rl_ros.bags.align.topics import ROLES
from thrust_rl_ros.bags.read.mcap_file import MAGIC
from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.messages.cdr import NANOSECONDS
from thrust_rl_ros.messages.encode import ImuEncoder, JointStateEncoder, OdometryEncoder
from thrust_rl_ros.messages.step_record import StepEncoder
from thrust_rl_ros.tasks.bag_dataset import read_bag_dataset
from thrust_rl_ros.tasks.spec import TaskSpec
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.validation import validate

_TARGETS = {"peak_mb": 1000, "time_ratio": 12}
_RECIPE = "quadruped_bags_ppo"
_LONGEST_SECONDS = 86_400
# A short run is at the mercy of whatever else the computer does, so its figures are the mean of several.
_RUNS = ("tenth", "tenth", "whole", "tenth", "tenth")
_START, _SENSOR_PERIOD = 1_700_000_000 * NANOSECONDS, NANOSECONDS // 500
_STEPS_IN_A_CHUNK = 50
_EXPLORATION = 0.1
_ROLES = ("joint_states", "imu", "odom", "cmd_vel", "joint_commands", "step")
_MESSAGE_HEAD = struct.Struct("<BQHIQQ")
_MARKS = (1.25e100, 2.25e100, 3.25e100)
_CHILD = "import sys; from thrust_rl_ros.bench.training_set import _measure; _measure(*sys.argv[1:])"


def bench_training_set(
    seconds: float = 3600,
    seed: int = 0,
    step_records: bool = False,
    advance: Callable[[float], None] = lambda done: None,
) -> dict[str, Any]:
    """Each run is in a fresh process. A megabyte is 10^6 bytes, and `advance` gets the share that is done.

    With `step_records` the bag has those of an exploring policy too. The bags take about 0.2 MB of TMPDIR a second.
    """
    if not 10 <= seconds <= _LONGEST_SECONDS:
        raise InputError(f"give a recording of 10 to {_LONGEST_SECONDS} seconds.")
    # The measured process imports this module, and needs neither of these.
    from thrust_rl_ros.learn.recipe_file import load_recipe
    from thrust_rl_ros.sim.task import RobotTask

    task = load_recipe(_RECIPE, ["bags=[bag]", "start=policy"]).task
    assert task is not None
    tables = RobotTask(task).tables
    given = json.dumps([tables.spec.model_dump(mode="json"), task.model_dump(mode="json")])
    steps = {"tenth": (short := round(seconds / 10 / tables.spec.control_dt)), "whole": 10 * short}
    runs: dict[str, list[dict[str, float]]] = {size: [] for size in steps}
    with tempfile.TemporaryDirectory(prefix="thrust_rl_") as folder:
        for done, size in enumerate(_RUNS, 1):
            if not (bag := Path(folder, f"{size}.mcap")).exists():
                _write(bag, _chunks(tables, steps[size], np.random.default_rng(seed), step_records))
            command = [sys.executable, "-c", _CHILD, str(bag), given]
            measured = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            # Without records, the first steps lack their history. The last step has no successor.
            if measured["steps"] != steps[size] - 1 - (not step_records) * tables.depth:
                raise RuntimeError(f"a bag of {steps[size]} steps gave {measured['steps']} transitions")
            written = {"seconds": steps[size] * tables.spec.control_dt, "bag_mb": bag.stat().st_size / 1e6}
            runs[size].append(written | measured)
            advance(done / len(_RUNS))
    sizes = {size: {key: statistics.mean(run[key] for run in own) for key in own[0]} for size, own in runs.items()}
    whole = sizes["whole"]
    figures = {"peak_mb": whole["peak_mb"], "time_ratio": whole["cpu_seconds"] / sizes["tenth"]["cpu_seconds"]}
    passed = all(figures[name] <= target for name, target in _TARGETS.items())
    return {"step_records": step_records, **sizes, **figures, "targets": dict(_TARGETS), "passed": passed}


def _measure(bag: str, given: str) -> None:
    """The time is that of the conversion, and the memory that of the whole process."""
    contract, task = json.loads(given)
    spec = validate(PolicySpec, contract)
    tables, scored = ObservationTables(spec, len(spec.action_joints)), validate(TaskSpec, task)
    start = time.process_time()
    experience = read_bag_dataset([Path(bag)], BagSettings(), tables, scored)
    seconds = time.process_time() - start
    # ru_maxrss would start from the size of the parent process.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    kept = sum(column.nbytes for column in vars(experience).values() if isinstance(column, np.ndarray))
    figures = {"peak_mb": int(status["VmHWM"].split()[0]) * 1024 / 1e6, "training_set_mb": kept / 1e6}
    print(json.dumps({"steps": int(experience.valid.sum()), "cpu_seconds": seconds} | figures))


def _chunks(
    tables: ObservationTables, steps: int, random: np.random.Generator, step_records: bool
) -> Iterator[tuple[int, int, bytes]]:
    """Yield the first time, the last time and the records. Every step has the same layout, so a chunk is a table."""
    spec, size = tables.spec, len(tables.spec.joint_names)
    period = round(spec.control_dt * NANOSECONDS)
    joints, imu = JointStateEncoder(spec.joint_names)(0, *_MARKS), ImuEncoder("imu_link")(0, *_MARKS)
    odometry = OdometryEncoder("odom", "base_link")(0, 0.0, 0.0, _MARKS[0], 0.0)
    twist = b"\0\1\0\0" + struct.pack("<6d", _MARKS[0], *[0] * 5)
    encode = StepEncoder(
        "bench", {"joint_states": size, "imu/data": 1, "cmd_vel": 1}, tables.command.size, tables.frame_size, size, True
    )
    step = encode(0, _MARKS[0], np.zeros(size + 3, np.int64), 0.0, np.zeros(1), np.zeros(1), 0.0)
    for first in range(0, steps, _STEPS_IN_A_CHUNK):
        count = min(_STEPS_IN_A_CHUNK, steps - first)
        index = np.arange(first, first + count)
        times = _START + index * period
        command, output, noise = (random.normal(size=(count, width)) for width in (3, size, size))
        action = 0.3 * output + _EXPLORATION * noise
        messages = [
            _messages("cmd_vel", twist, times, 0.2 * command[:, :2]),
            _messages("odom", odometry, times, random.normal(0, 0.2, (count, 3))),
        ]
        for offset in range(0, period, _SENSOR_PERIOD):
            body, legs = random.normal(0, 0.05, (count, 10)), random.normal(0, 0.1, (3, count, size))
            body[:, 3], legs[0] = 1.0, legs[0] + spec.default_position
            messages.append(_messages("imu", imu, times + offset, *np.split(body, [4, 7], axis=1)))
            messages.append(_messages("joint_states", joints, times + offset, *legs))
            if offset:
                continue
            targets = spec.default_position + action * spec.action.scale
            messages.append(_messages("joint_commands", joints, times, targets, 0 * targets, 0 * targets))
            if step_records:
                density = -0.5 * np.square(noise).sum(axis=1) - size * math.log(_EXPLORATION * math.sqrt(math.tau))
                stamps = np.tile(np.column_stack(np.divmod(times, NANOSECONDS)), size + 3)
                frames = random.normal(size=(count, tables.frame_size))
                fields = [index, np.ones(count), density, stamps, 0.2 * command, frames, action, 0.3 * output]
                values = np.column_stack(fields)
                messages.append(_messages("step", step[: -values[0].nbytes], times, tail=values))
        yield int(times[0]), int(times[-1]) + period - _SENSOR_PERIOD, np.hstack(messages).tobytes()


def _messages(role: str, template: bytes, times: Array, *fields: Array, tail: Array | None = None) -> Array:
    """Return a row of bytes for each time: an MCAP record, with each field where the template has its mark."""
    template += bytes(0 if tail is None else tail[0].nbytes)
    length = _MESSAGE_HEAD.size - 9 + len(template)
    record = _MESSAGE_HEAD.pack(5, length, 1 + _ROLES.index(role), 0, 0, 0) + template
    parts = [(_MESSAGE_HEAD.size - 16, np.column_stack([times, times]))]
    if role not in ("cmd_vel", "step"):
        parts.append((_MESSAGE_HEAD.size + 4, np.column_stack(np.divmod(times, NANOSECONDS)).astype(np.int32)))
    parts += [(record.index(struct.pack("<d", mark)), values) for mark, values in zip(_MARKS, fields, strict=False)]
    parts += [] if tail is None else [(len(record) - tail[0].nbytes, tail)]
    rows = np.tile(np.frombuffer(record, np.uint8), (len(times), 1))
    for start, values in parts:
        rows[:, start : start + values[0].nbytes] = np.ascontiguousarray(values).view(np.uint8)
    return rows


def _write(path: Path, chunks: Iterator[tuple[int, int, bytes]]) -> None:
    """The library's writer takes one message at a time, which is far slower than what is measured."""
    builder: Any = RecordBuilder()
    packer = zstandard.ZstdCompressor(level=1)
    builder.write(MAGIC)
    records.Header("ros2", "thrust_rl_ros").write(builder)
    for number, role in enumerate(_ROLES, 1):
        records.Schema(number, b"", "ros2msg", ROLES[role].types[0]).write(builder)
        records.Channel(number, ROLES[role].ending, "cdr", {}, number).write(builder)
    try:
        with path.open("wb") as stream:
            for first, last, data in chunks:
                records.Chunk("zstd", packer.compress(data), last, first, zlib.crc32(data), len(data)).write(builder)
                stream.write(builder.end())
            records.DataEnd(0).write(builder)
            records.Footer(0, 0, 0).write(builder)
            stream.write(builder.end() + MAGIC)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Set TMPDIR to a folder with room.") from None
