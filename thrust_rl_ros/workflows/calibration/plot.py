"""A picture of the held-out predictions."""

import numpy as np
from matplotlib.figure import Figure

from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.calibration.clips import LEAD_IN
from thrust_rl_ros.workflows.calibration.prediction import Predictor
from thrust_rl_ros.workflows.plotting import label, plain_style, png

_COLOURS = {"before": "tab:orange", "after": "tab:blue"}


@plain_style()
def draw(
    predictor: Predictor, predictions: dict[str, dict[str, Array]], units: dict[str, str], joint_names: list[str]
) -> bytes:
    """Return a PNG with a column for each signal: its error over all clips, and its liveliest channel in one."""
    figure = Figure(figsize=(3.6 * len(predictor.recorded), 5.6), layout="constrained")
    ahead = 1000 * (predictor.times - LEAD_IN)
    columns = figure.subplots(2, len(predictor.recorded), sharex=True, squeeze=False).T
    for (overall, example), (name, recorded) in zip(columns, predictor.recorded.items(), strict=True):
        channel = int(recorded[0].std(axis=0).argmax())
        example.plot(ahead[0], recorded[0, :, channel], ".", color="black", markersize=4, label="recorded")
        for stage, colour in _COLOURS.items():
            predicted = predictions[stage][name]
            error = np.sqrt(np.mean((predicted - recorded) ** 2, axis=(0, 2)))
            overall.plot(ahead.mean(axis=0), error, color=colour)
            example.plot(ahead[0], predicted[0, :, channel], color=colour, label=stage)
        overall.set_title(f"{name}\n(RMS error over {len(recorded)} held-out clips, {units[name]})", fontsize=9)
        overall.set_ylim(bottom=0)
        part = (joint_names if name.startswith("joint") else ["x", "y", "z"])[channel]
        example.set_title(f"{label(part, 40)}, in the clip at {predictor.clips[0].start:.1f} s", fontsize=9)
        example.set_xlabel("time predicted ahead (ms)")
    columns[0][1].legend()
    return png(figure, "calibrate")
