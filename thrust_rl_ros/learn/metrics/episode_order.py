"""Finished episodes in the order in which they began."""

import heapq

import numpy as np

from thrust_rl_ros.learn.envs.vec_env import Episode


class EpisodeOrder:
    """Short episodes end first. A mean over them in that order would rise by itself as the long ones came in."""

    def __init__(self, environments: int) -> None:
        self._steps, self._began = 0, np.zeros(environments, dtype=np.int64)
        self._waiting: list[tuple[int, Episode]] = []

    def after_step(self, finished: list[Episode]) -> list[Episode]:
        """Take a step's episodes. Return those that began before every episode that still runs."""
        self._steps += 1
        for episode in finished:
            heapq.heappush(self._waiting, (int(self._began[episode.environment]), episode))
            self._began[episode.environment] = self._steps
        oldest, due = self._began.min() if finished else -1, []
        while self._waiting and self._waiting[0][0] < oldest:
            due.append(heapq.heappop(self._waiting)[1])
        return due
