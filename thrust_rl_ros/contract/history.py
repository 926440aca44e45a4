"""The index table that stacks frames. The robot and the trainer both read their history through it."""

from collections.abc import Sequence

import numpy as np

from thrust_rl_ros.contract.spec import Layout
from thrust_rl_ros.contract.state import Array
from thrust_rl_ros.errors import InputError


def history_index(term_sizes: Sequence[int], ages: Sequence[Sequence[int]], layout: Layout) -> Array:
    """Return, for each value of the stacked observation, `age * frame_size + column`.

    `ages` lists for each term its frame ages in the order written, 0 being the newest. An empty list leaves
    a term out. Frame-major, a term with a shorter history is absent from the frames that it does not reach.
    """
    if layout == "term_major":
        blocks = [(term, age) for term, own in enumerate(ages) for age in own]
    elif layout == "frame_major":
        longest = max(ages, key=len)
        reached = [set(own) for own in ages]
        if any(list(own) != [age for age in longest if age in kept] for own, kept in zip(ages, reached, strict=True)):
            raise InputError("frame-major terms must take their ages, in order, from those of the longest history.")
        blocks = [(term, age) for age in longest for term, kept in enumerate(reached) if age in kept]
    else:
        raise InputError(f"unknown layout '{layout}'. Choose frame_major or term_major.")
    starts = np.cumsum([0, *term_sizes])
    return np.concatenate(
        [age * starts[-1] + np.arange(starts[term], starts[term + 1], dtype=np.int64) for term, age in blocks]
    )
