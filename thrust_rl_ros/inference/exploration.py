"""Random actions, with the probability that training from a recording needs."""

import math

import numpy as np

from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import Array


class Exploration:
    """Gaussian noise on a continuous action, or now and then a random row of an action table."""

    def __init__(self, spec: PolicySpec, std: float, epsilon: float) -> None:
        self._rows = len(spec.action.table or ())
        if std and self._rows:
            raise InputError("this policy chooses from a table. Set exploration_epsilon in place of exploration_std.")
        if epsilon and not self._rows:
            raise InputError("this policy has no action table. Set exploration_std in place of exploration_epsilon.")
        self._std, self._epsilon = std, epsilon
        self.generator = np.random.default_rng()

    def __call__(self, output: Array) -> tuple[Array, float]:
        """Return the action to take (outputs,), in the form of the network's `output`, and its log probability."""
        if not self._rows:
            noise = self.generator.standard_normal(len(output))
            log_density = -0.5 * noise.dot(noise) - len(noise) * math.log(self._std * math.sqrt(math.tau))
            return output + self._std * noise, float(log_density)
        is_index = len(output) == 1
        best = int(output[0] if is_index else output.argmax())
        row = int(self.generator.integers(self._rows)) if self.generator.random() < self._epsilon else best
        action = np.array([row]) if is_index else np.arange(self._rows) == row
        return action.astype(np.float64), math.log(self._epsilon / self._rows + (1 - self._epsilon) * (row == best))
