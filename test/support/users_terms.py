"""Terms as a user's own package would define them."""

import numpy as np

from thrust_rl_ros import Signal, Term


class SmoothedRange(Term):
    size = 1
    memory_size = 1

    def __init__(self, spec, weight=0.5):
        self.weight = weight
        self.signals = {"range": Signal(1, "front/range", "sensor_msgs/msg/Range", lambda message: [message.range])}

    def compute(self, inputs, memory):
        memory += self.weight * (inputs["range"] - memory)
        return memory


class Careless(Term):
    size = 1
    memory_size = 1

    def __init__(self, spec, mistake):
        self.mistake = mistake
        self.calls = 0
        self.needs = ["lidar"] if mistake == "unknown_need" else [] if mistake == "undeclared_command" else ["command"]

    def compute(self, inputs, memory):
        self.calls += 1
        memory += 1
        if self.mistake == "undeclared_need":
            return inputs["linear_velocity"][:, :1]
        if self.mistake == "wrong_size":
            return [1.0, 2.0]
        if self.mistake == "hidden_state":
            return [self.calls]
        return np.where(inputs["command"][:, :1] > 5, np.nan, memory)


def lean(projected_gravity, *, target: float = 0.1):
    return -((projected_gravity[:, 0] - target) ** 2)
