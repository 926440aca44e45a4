"""The physics backends, by name."""

from importlib import import_module

from thrust_rl_ros.sim.backends.base import PhysicsBackend

DEFAULT_BACKEND = "mujoco_cpu"
_BACKENDS = {"mujoco_cpu": "MujocoCpu", "warp": "MujocoWarp"}


def backend_class(name: str) -> type[PhysicsBackend]:
    """Return a backend. Only now is its module imported, which may need an extra."""
    backend: type[PhysicsBackend] = getattr(import_module(f"{__package__}.{name}"), _BACKENDS[name])
    return backend
