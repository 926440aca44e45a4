"""The drivers, by the name that the parameter `driver` gives."""

from thrust_rl_ros.drivers.base import Driver, DriverSettings
from thrust_rl_ros.drivers.forward import ForwardDriver
from thrust_rl_ros.drivers.joint_state import JointStateDriver
from thrust_rl_ros.utils.errors import InputError, did_you_mean

DRIVERS: dict[str, type[Driver]] = {
    "joint_state": JointStateDriver,
    "forward": ForwardDriver,
}


def make_driver(settings: DriverSettings) -> Driver:
    """Return the driver that a node's parameters ask for."""
    name = settings.driver or ("forward" if settings.controllers else "joint_state")
    if name not in DRIVERS:
        raise InputError(f"unknown driver '{name}'. {did_you_mean(name, DRIVERS)}")
    return DRIVERS[name](settings)
