"""From a recipe's `network` to a model."""

import torch

from thrust_rl_ros.learn.models.base import Model
from thrust_rl_ros.learn.models.mlp import Mlp
from thrust_rl_ros.learn.models.recurrent import Recurrent
from thrust_rl_ros.learn.recipe import Network


def make_model(inputs: int, outputs: int, shape: Network, output_gain: float, random: torch.Generator) -> Model:
    """Return the untrained network that a recipe describes. `output_gain` scales its first outputs."""
    return (Mlp if shape.memory == "none" else Recurrent)(inputs, outputs, shape, output_gain, random)
