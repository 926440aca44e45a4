"""The observation history of many environments, on the training device."""

from collections.abc import Sequence

import torch

from thrust_rl_ros.contract.observation import history_index
from thrust_rl_ros.contract.spec import Fill, Layout
from thrust_rl_ros.utils.types import Array


class ObservationHistory:
    """A ring of the last `depth` frames of each environment. It is read through the robot's own index table."""

    def __init__(
        self,
        environments: int,
        term_sizes: Sequence[int],
        depth: int,
        fill: Fill = "first_frame",
        device: torch.device | str = "cpu",
    ) -> None:
        if min(environments, depth, *term_sizes) < 1 or not term_sizes:
            raise ValueError("environments, depth and every term size must be at least 1.")
        if fill not in ("first_frame", "zeros"):
            raise ValueError(f"unknown fill '{fill}'. Choose first_frame or zeros.")
        self._term_sizes = list(term_sizes)
        self._fill = fill
        self._ring = torch.zeros(environments, depth, sum(term_sizes), device=device)
        self._newest = 0
        self._awaiting_first_frame: list[torch.Tensor] = []
        self._indices: dict[tuple[tuple[int, ...], Layout], torch.Tensor] = {}
        self.clear()

    def insert(self, frames: torch.Tensor) -> None:
        """Add `frames` (environments, frame size)."""
        environments, depth, size = self._ring.shape
        if frames.shape != (environments, size):
            raise ValueError(f"frames must have shape {(environments, size)}, not {tuple(frames.shape)}.")
        frames = frames.detach().to(self._ring)
        # Stepping backwards puts age a in slot newest + a, so that the whole table moves by one offset.
        self._newest = (self._newest - 1) % depth
        self._ring[:, self._newest] = frames
        for chosen in self._awaiting_first_frame:
            self._ring[chosen] = frames[chosen, None]
        self._awaiting_first_frame.clear()

    def reset(self, environments: torch.Tensor | Sequence[int]) -> None:
        """Empty the environments chosen by index or by mask. With "first_frame", their next frame fills them."""
        chosen = torch.as_tensor(environments, device=self._ring.device)
        chosen = chosen.nonzero()[:, 0] if chosen.dtype == torch.bool else chosen.to(torch.int64, copy=True)
        self._ring[chosen] = 0.0
        if self._fill == "first_frame":
            self._awaiting_first_frame.append(chosen)

    def clear(self) -> None:
        """Reset every environment."""
        self.reset(torch.arange(len(self._ring)))

    def restart(self, environments: torch.Tensor, first_frames: torch.Tensor) -> None:
        """Begin new episodes for the environments of these indices alone, in place of their newest frames."""
        self._ring[environments] = first_frames[:, None] if self._fill == "first_frame" else 0.0
        self._ring[environments, self._newest] = first_frames

    def read(self, ages: Sequence[int], layout: Layout = "frame_major") -> torch.Tensor:
        """Stack the frames of the given ages in the order written; 0 is the newest."""
        key = (tuple(ages), layout)
        if key not in self._indices:
            if not ages:
                raise ValueError("give at least one age.")
            self._indices[key] = self.upload(history_index(self._term_sizes, [ages] * len(self._term_sizes), layout))
        return self.gather(self._indices[key])

    def upload(self, index: Array) -> torch.Tensor:
        """Check a contract's history index and put it on the device, for `gather`."""
        if index.min() < 0 or index.max() >= self._ring[0].numel():
            raise ValueError(f"ages must lie between 0 and {self._ring.shape[1] - 1}.")
        return torch.as_tensor(index, device=self._ring.device)

    def gather(self, index: torch.Tensor) -> torch.Tensor:
        """Stack by an uploaded index, in which each term may have ages of its own."""
        flat = self._ring.flatten(1)
        return flat.index_select(1, (index + self._newest * self._ring.shape[2]) % flat.shape[1])
