"""A network with memory: an LSTM or a GRU, and then a perceptron."""

import math

import torch
from torch import Tensor, nn

from thrust_rl_ros.learn.models.base import Model, State, restarted
from thrust_rl_ros.learn.models.mlp import Mlp
from thrust_rl_ros.learn.recipe import Network


class Recurrent(Model):
    """Its state (..., state size) is the cell's output and then, for an LSTM, the cell's own."""

    def __init__(self, inputs: int, outputs: int, shape: Network, output_gain: float, random: torch.Generator) -> None:
        super().__init__()
        self.input_size, size = inputs, shape.memory_size
        self.cell = (nn.LSTMCell if shape.memory == "lstm" else nn.GRUCell)(inputs, size)
        for parameter in self.cell.parameters():
            nn.init.uniform_(parameter, -1 / math.sqrt(size), 1 / math.sqrt(size), random)
        self.head = Mlp(size, outputs, shape, output_gain, random)
        self._state_size = 2 * size if shape.memory == "lstm" else size

    def forward(self, inputs: Tensor, state: State = None) -> tuple[Tensor, State]:
        state = self._advance(inputs, state)
        return self._outputs(state), state

    def unroll(self, inputs: Tensor, state: State, ends: Tensor) -> tuple[Tensor, State]:
        states = []
        for row, ended in zip(inputs, ends, strict=True):
            states.append(self._advance(row, state))
            state = restarted(states[-1], ended)
        stacked = torch.stack(states)
        return self._outputs(stacked), stacked

    @property
    def output_bias(self) -> Tensor:
        return self.head.output_bias

    def _advance(self, inputs: Tensor, state: State) -> Tensor:
        rows = inputs.reshape(-1, self.input_size)
        before = rows.new_zeros(len(rows), self._state_size) if state is None else state.reshape(len(rows), -1)
        if isinstance(self.cell, nn.LSTMCell):
            after = torch.cat(self.cell(rows, before.chunk(2, dim=1)), dim=1)
        else:
            after = self.cell(rows, before)
        return after.view(*inputs.shape[:-1], -1)

    def _outputs(self, state: Tensor) -> Tensor:
        return self.head.forward(state[..., : self.head.input_size])[0]
