"""What the algorithms need of a network, and the policy that is exported."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from thrust_rl_ros.learn.models.normaliser import Normaliser

State = Tensor | None


class Model(nn.Module, ABC):
    """A network `(inputs, state) -> (outputs, state)`. Without memory, its state is None."""

    input_size: int

    @abstractmethod
    def forward(self, inputs: Tensor, state: State = None) -> tuple[Tensor, State]:
        """Map `inputs` (..., input size) to outputs (..., output size). A `state` of None begins an episode."""

    def unroll(self, inputs: Tensor, state: State, ends: Tensor) -> tuple[Tensor, State]:
        """Map sequences (time, environments, ..., input size). Also return the state after each step.

        The state is zero after a step that `ends` (time, environments) marks, but is returned as it was before that.
        """
        return self.forward(inputs)

    @property
    @abstractmethod
    def output_bias(self) -> Tensor:
        """The parameter (output size,) that is added to the outputs last."""


def restarted(state: State, ended: Tensor) -> State:
    """Return a state (environments, ...) that is zero for the environments that `ended` (environments,) marks."""
    return None if state is None else state.masked_fill(ended.view(-1, *[1] * (state.ndim - 1)), 0.0)


class Policy(nn.Module):
    """A normaliser and a model. Its outputs are the mean action, or a score for each discrete action.

    Of an observation it reads the first `inputs` values. The rest are privileged: only a critic sees them.
    """

    def __init__(self, normaliser: Normaliser, model: Model) -> None:
        super().__init__()
        # Checkpoints know the model by this name.
        self.normaliser, self.perceptron = normaliser, model
        self.inputs = model.input_size

    @property
    def model(self) -> Model:
        """The network behind the normaliser."""
        return self.perceptron

    def forward(self, observations: Tensor, state: State = None) -> tuple[Tensor, State]:
        """Map `observations` (..., observation size) to outputs (..., actions)."""
        return self.model.forward(self.inputs_of(observations), state)

    def inputs_of(self, observations: Tensor) -> Tensor:
        """Return what the model is given (..., inputs)."""
        return self.unprivileged(self.normaliser.forward(observations))

    def unprivileged(self, observations: Tensor) -> Tensor:
        """Return the values that the policy may read (..., inputs)."""
        return observations if observations.shape[-1] == self.inputs else observations[..., : self.inputs]
