"""The metrics over a run: as TensorBoard events, and as a picture."""

import io
import math
from pathlib import Path

from matplotlib.figure import Figure
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter

from thrust_rl_ros.learn.metrics.registry import Metric, MetricRegistry, Stream
from thrust_rl_ros.utils.files import write_atomically

Points = dict[str, list[tuple[int, float]]]
_COLUMNS = 4
START = "start_"  # Before a metric's name, it names the one point of the policy that the run started from.


class Curves:
    """A run's learning curves, as TensorBoard events and as a picture.

    `points` holds the step and value of every number recorded. A checkpoint keeps them.
    """

    def __init__(self, registry: MetricRegistry, events: Path, points: Points, first_step: int) -> None:
        self.points, self._registry = points, registry
        # Purging hides what a killed run wrote after its last checkpoint.
        self._writer = SummaryWriter(str(events), purge_step=first_step + 1 if first_step else None, flush_secs=5)

    def record(self, step: int, streams: tuple[Stream, ...]) -> None:
        """Note the present values of some streams."""
        numbers = Summary()  # One event holds them all, since each event costs a checksum and a write.
        for name, value in self._registry.values.items():
            metric = self._registry.metrics[name]
            if metric.stream in streams:
                tag = f"{metric.stream.name.lower()}/{name}"
                if isinstance(value, str):
                    # TensorBoard reads text as Markdown, in which indented lines stay as they are.
                    self._writer.add_text(tag, "".join(f"    {line}\n" for line in value.splitlines()), step)
                else:
                    numbers.value.add(tag=tag, simple_value=value)
                    self.points.setdefault(name, []).append((step, value))
        assert self._writer.file_writer is not None
        self._writer.file_writer.add_summary(numbers, step)

    def draw(self, path: Path) -> None:
        """Write a picture with a panel for each number. Validation shares the panel of its training twin."""
        self._writer.flush()
        metrics = self._registry.metrics
        names = [name for name in metrics if self.points.get(name) and name != "steps"]
        panels: dict[str, list[str]] = {}
        for name in sorted(names, key=lambda name: not name.endswith("return")):
            panels.setdefault(name.removeprefix("validation_"), []).append(name)
        rows = max(1, math.ceil(len(panels) / _COLUMNS))
        figure = Figure(figsize=(3.6 * _COLUMNS, 2.4 * rows))
        figure.subplots_adjust(0.05, 0.25 / rows, 0.98, 1 - 0.2 / rows, 0.28, 0.7)
        for place, (title, members) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, _COLUMNS, place)
            for name in members:
                style = ("o-", "validation") if name != title else ("-", "training")
                axes.plot(*zip(*self.points[name], strict=True), style[0], label=style[1], markersize=3)
            for _, score in self.points.get(START + title, []):
                axes.axhline(score, color="black", linestyle="--", linewidth=1, label="start")
            axes.set_title(_heading(title, metrics[members[0]]), fontsize=9, parse_math=False)
            axes.set_xlabel("steps", fontsize=8, labelpad=1)
            axes.tick_params(labelsize=8)
            axes.locator_params(nbins=4)
            if len(axes.lines) > 1:
                axes.legend(fontsize=7)
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=90)
        write_atomically(path, picture.getvalue())

    def close(self) -> None:
        """Write the last events."""
        self._writer.close()


def _heading(title: str, metric: Metric) -> str:
    notes = [note for note in (metric.unit, metric.better and f"{metric.better} is better") if note]
    return f"{title}\n({', '.join(notes)})" if notes else title
