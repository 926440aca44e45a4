"""The physics backends, by name."""

from thrust_rl_ros.sim.backends.base import PhysicsBackend
from thrust_rl_ros.sim.backends.mujoco_cpu import MujocoCpu

DEFAULT_BACKEND = "mujoco_cpu"
BACKENDS: dict[str, type[PhysicsBackend]] = {"mujoco_cpu": MujocoCpu}
