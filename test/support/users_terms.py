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


class ClipReference(Term):
    def __init__(self, spec, frames):
        self.frames = np.array(frames)
        self.size = self.frames.shape[1]

    def compute(self, inputs, memory):
        return self.frames[np.minimum(inputs["step"][:, 0].astype(int), len(self.frames) - 1)]


def matrix(xyzw):
    x, y, z, w = xyzw
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.eye(3) + 2 * w * cross + 2 * cross @ cross


def about_axis(axis, angle):
    return matrix([*(np.eye(3)["xyz".index(axis)] * np.sin(angle / 2)), np.cos(angle / 2)])


class AnchorOrientation(Term):
    """A clip's orientation as the torso sees it. The memory keeps the yaw that aligned the two at the start."""

    size = 6
    memory_size = 1
    needs = ("orientation", "joint_position")

    def __init__(self, spec, frames, chain):
        self.frames = [matrix(frame) for frame in frames]
        self.chain = [(spec.joint_names.index(joint), axis) for joint, axis in chain]

    def compute(self, inputs, memory):
        rows = []
        for robot, step in enumerate(inputs["step"][:, 0].astype(int)):
            anchor = matrix(inputs["orientation"][robot])
            for joint, axis in self.chain:
                anchor = anchor @ about_axis(axis, inputs["joint_position"][robot, joint])
            frame = self.frames[min(step, len(self.frames) - 1)]
            if step == 0:
                memory[robot] = np.arctan2(anchor[1, 0], anchor[0, 0]) - np.arctan2(frame[1, 0], frame[0, 0])
            rows.append((anchor.T @ about_axis("z", memory[robot, 0]) @ frame)[:, :2].ravel())
        return rows


def lean(projected_gravity, *, target: float = 0.1):
    return -((projected_gravity[:, 0] - target) ** 2)
