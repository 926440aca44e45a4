"""The latencies of `bench latency` as a picture."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from thrust_rl_ros.workflows.plotting import plain_style, png

_SHOWN = 99.8  # A single stall would otherwise squeeze the curves into a corner.


def draw_latencies(latencies: Mapping[str, Sequence[float]]) -> bytes:
    """Return a PNG with each node's histogram, and its tail on a logarithmic scale. Latencies are in seconds."""
    ordered = {name: 1e3 * np.sort(values) for name, values in latencies.items()}
    longest = max(float(np.percentile(values, _SHOWN)) for values in ordered.values())
    with plain_style():
        figure = Figure(figsize=(9, 3.2), layout="constrained")
        body, tail = figure.subplots(1, 2, sharex=True)
        for name, values in ordered.items():
            shares = np.full(len(values), 100 / len(values))
            body.hist(values, bins=100, range=(0, longest), weights=shares, histtype="step", label=name)
            tail.step(values, np.cumsum(shares)[::-1], label=name)
        for percent, label in ((50, "p50"), (1, "p99")):
            tail.axhline(percent, color="grey", linestyle=":")
            tail.text(0, percent, f" {label}", color="grey", verticalalignment="bottom")
        body.set(xlabel="sensor to command (ms)", ylabel="commands (%)", xlim=(0, longest))
        tail.set(xlabel="sensor to command (ms)", ylabel="commands that took as long or longer (%)", yscale="log")
        tail.set_yticks((0.1, 1, 10, 100), ("0.1", "1", "10", "100"))
        tail.set_ylim(0.1, 120)
        body.legend()
        return png(figure, "bench latency")
