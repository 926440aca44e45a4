"""Whether one policy, or one recording, is clearly better than another."""

import math
from dataclasses import dataclass, replace

import numpy as np

from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.workflows.improve.holds import Holds

_STANDARD_ERRORS = 2.5
_LEAST_SHARE, _LEAST_GAINS = 0.15, (0.01, 0.02)  # A smaller gain is not worth the risk of a change.
_YAW_TOLERANCE = 0.02
_MARGIN_KEPT = 0.85
_FEWEST = 8
_FEW_FALLS = 0.02  # Of the holds.


@dataclass(frozen=True)
class TrackingScore:
    """Mean errors over held commands, in m/s and rad/s. Margins are means too, in s and m/s, and only simulated."""

    planar_error: float | None
    yaw_error: float | None
    falls: int
    holds: int
    delay_margin: float | None = None
    push_margin: float | None = None

    @classmethod
    def of(cls, holds: Holds, margins: Array | None = None) -> "TrackingScore":
        """Return that of some holds, and of the margins (robots, 2)."""
        planar, yaw = (None if math.isnan(error) else error for error in holds.mean_errors.tolist())
        return cls(
            planar,
            yaw,
            int(holds.fell.sum()),
            holds.fell.size,
            *([] if margins is None else margins.mean(axis=0).tolist()),
        )


@dataclass(frozen=True)
class TrackingComparison:
    """`objections` say why `after` is not clearly better. Without any, it is."""

    before: TrackingScore
    after: TrackingScore
    objections: list[str]

    @property
    def is_better(self) -> bool:
        """Whether nothing speaks against it."""
        return not self.objections

    @property
    def verdict(self) -> str:
        """The same in a sentence."""
        if self.objections:
            return f"NOT clearly better: {'; '.join(self.objections)}."
        old, new = self.before, self.after
        return (
            f"BETTER: the error goes from {old.planar_error:.3f} to {new.planar_error:.3f} m/s, "
            f"and that of the yaw rate from {old.yaw_error:.3f} to {new.yaw_error:.3f} rad/s."
        )

    @property
    def rows(self) -> list[tuple[str, ...]]:
        """Each figure's title, and its value before and after."""
        figures = [
            ("error of the planar velocity", "planar_error", 1, "{:.3f} m/s"),
            ("error of the yaw rate", "yaw_error", 1, "{:.3f} rad/s"),
            ("added delay that it bears", "delay_margin", 1e3, "{:.0f} ms"),
            ("push that it bears", "push_margin", 1, "{:.2f} m/s"),
        ]
        scores, rows = (self.before, self.after), list[tuple[str, ...]]()
        for title, name, factor, form in figures:
            values = [getattr(score, name) for score in scores]
            if values != [None, None]:
                rows.append((title, *("-" if value is None else form.format(factor * value) for value in values)))
        return [*rows, ("falls", *(f"{score.falls} in {score.holds} commands" for score in scores))]

    def objecting(self, *objections: str) -> "TrackingComparison":
        """Return it with these objections too. An empty one is none."""
        return replace(self, objections=[*self.objections, *filter(None, objections)])


def compare_holds(before: Holds, after: Holds, margins: tuple[Array, Array] | None = None) -> TrackingComparison:
    """Holds (robots, holds) are of the same robots and commands. Those in one row are of two recordings."""
    scores = [TrackingScore.of(holds, own) for holds, own in zip((before, after), margins or (None, None), strict=True)]
    comparison = TrackingComparison(scores[0], scores[1], [])
    return comparison.objecting(
        why_no_gain(before, after), _more_falls(*scores), lost_margin(*margins) if margins else ""
    )


def why_no_gain(before: Holds, after: Holds) -> str:
    """One of the two errors must clearly fall, and the other must not rise."""
    old, new = _independent(before), _independent(after)
    if min(len(old), len(new)) < _FEWEST:
        return "too few commands ended without a fall to tell"
    variance = old.var(axis=0, ddof=1) / len(old) + new.var(axis=0, ddof=1) / len(new)
    if before.fell.ndim == 2 and len(old) == len(new) == len(before.fell):
        variance = (old - new).var(axis=0, ddof=1) / len(old)
    gain, doubt = old.mean(axis=0) - new.mean(axis=0), _STANDARD_ERRORS * np.sqrt(variance)
    is_clear = gain - doubt > np.maximum(_LEAST_SHARE * old.mean(axis=0), _LEAST_GAINS)
    if gain[1] < -_YAW_TOLERANCE:
        return f"the error of the yaw rate rises by {-gain[1]:.3f} rad/s"
    if is_clear[0] or (is_clear[1] and gain[0] - doubt[0] > _LEAST_GAINS[0]):
        return ""
    return f"the planar error changes by {-gain[0]:+.3f} m/s, give or take {doubt[0]:.3f}, which is no clear gain"


def lost_margin(before: Array, after: Array, kept: float = _MARGIN_KEPT) -> str:
    """Return which margin (robots, 2) has fallen below that share, by more than chance explains, or nothing."""
    slack = after - kept * before
    is_lost = slack.mean(axis=0) + slack.std(axis=0, ddof=1) / math.sqrt(len(slack)) < 0
    (old_delay, old_push), (delay, push) = before.mean(axis=0), after.mean(axis=0)
    if is_lost[0]:
        return f"it bears {1e3 * delay:.0f} ms of added delay, where it bore {1e3 * old_delay:.0f}"
    return f"it bears pushes of {push:.2f} m/s, where it bore {old_push:.2f}" if is_lost[1] else ""


def _more_falls(before: TrackingScore, after: TrackingScore) -> str:
    expected = before.falls * after.holds / max(before.holds, 1)
    doubt = math.sqrt(expected + after.falls)
    # Among many falls, chance could hide a rise that matters.
    if after.falls <= expected + (-2 * doubt if after.falls > _FEW_FALLS * after.holds else doubt):
        return ""
    return f"it falls in {after.falls} of {after.holds} commands, against {before.falls} of {before.holds}"


def _independent(holds: Holds) -> Array:
    """The holds of one simulated robot share its physics, so their mean counts as one sample."""
    errors = holds.errors.reshape(len(holds.fell), -1 if holds.fell.size else 1, 2)
    counts = np.isfinite(errors[..., :1]).sum(axis=1)
    means: Array = (np.nansum(errors, axis=1) / np.maximum(counts, 1))[counts[:, 0] > 0]
    return means
