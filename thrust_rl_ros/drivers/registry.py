"""The drivers, by the name that the parameter `driver` gives."""

from thrust_rl_ros.drivers.base import Driver, DriverSettings
from thrust_rl_ros.drivers.forward import ForwardDriver
from thrust_rl_ros.drivers.forward_pd import ForwardPdDriver
from thrust_rl_ros.drivers.joint_state import JointStateDriver
from thrust_rl_ros.drivers.unitree import UnitreeDriver
from thrust_rl_ros.unitree.catalogue import model_files, model_name
from thrust_rl_ros.utils.errors import InputError, did_you_mean

DRIVERS: dict[str, type[Driver]] = {
    "joint_state": JointStateDriver,
    "forward": ForwardDriver,
    "forward_pd": ForwardPdDriver,
    **dict.fromkeys(model_files(), UnitreeDriver),
}


def make_driver(settings: DriverSettings) -> Driver:
    """Return the driver that a node's parameters ask for."""
    implied = "forward_pd" if "pd" in settings.controllers else "forward" if settings.controllers else "joint_state"
    name = model_name(settings.driver) or settings.driver or implied
    if name not in DRIVERS:
        raise InputError(f"unknown driver '{name}'. {did_you_mean(name, DRIVERS)}")
    return DRIVERS[name](settings)
