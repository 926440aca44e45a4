"""Keeps DDS on 127.0.0.1 and in a domain of its own, so that a demo or a test cannot move a real robot."""

import os
import socket
from functools import cache
from importlib.metadata import PackageNotFoundError, version

import psutil

from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.files import shipped

RMW = "rmw_fastrtps_cpp"
# Clear of Linux's ephemeral ports, and of 0 to 101, which robots use.
_DOMAINS = range(215, 232)
_ROBOT_DOMAINS_BELOW = 150
_FIRST_RCLPY_ON_FAST_DDS_3 = 8
_PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
_WAYS_OUT = (
    "ROS_LOCALHOST_ONLY",
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "ROS_SUPER_CLIENT",
    "ROS2_EASY_MODE",
    "FASTDDS_ENVIRONMENT_FILE",
    *_PROFILE_VARIABLES,
)


def confine() -> None:
    """Set this process's environment, which its children inherit. Call it before ROS is first initialised.

    ROS_LOCALHOST_ONLY still multicasts, and the LOCALHOST discovery range still listens on every interface.
    """
    for name in _WAYS_OUT:
        os.environ.pop(name, None)
    os.environ |= {
        "RMW_IMPLEMENTATION": RMW,
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT",
        "ROS_DOMAIN_ID": str(_reserve_domain()[0]),
        "SKIP_DEFAULT_XML_FILE": "1",
        _PROFILE_VARIABLES[_has_fast_dds_3()]: str(shipped("config/loopback.xml")),
        # A profile that fails to load is only logged. This then leaves shared memory as the only transport.
        "FASTDDS_BUILTIN_TRANSPORTS": "SHM",
    }


def exposed_sockets(pid: int) -> list[str]:
    """Return the UDP sockets of a process that are bound to anything but 127.0.0.1."""
    process = psutil.Process(pid)
    # psutil renamed the method in 6.0.
    sockets = (getattr(process, "net_connections", None) or process.connections)("udp")
    return [f"{each.laddr.ip}:{each.laddr.port}" for each in sockets if each.laddr and each.laddr.ip != "127.0.0.1"]


def verify(rmw: str) -> None:
    """Refuse to go on unless this process, which has a node by now, is confined."""
    exposed = exposed_sockets(os.getpid())
    if rmw != RMW or exposed:
        raise InputError(
            f"DDS is not confined to loopback ({rmw}, sockets: {', '.join(exposed) or 'none'}), "
            f"so nothing was commanded. Install {RMW}."
        )


def verify_with_a_node() -> None:
    """Likewise, before any node of ours. Cyclone DDS sends on loopback alone, but listens on every interface."""
    from rclpy.node import Node
    from rclpy.utilities import get_rmw_implementation_identifier

    node = Node("loopback_check", use_global_arguments=False, start_parameter_services=False)
    try:
        verify(get_rmw_implementation_identifier())
    finally:
        node.destroy_node()


def robot_domain() -> int:
    """Return a domain for a simulated Unitree robot, which no other confined process has."""
    return _reserve_domain()[0] - _ROBOT_DOMAINS_BELOW


@cache
def _reserve_domain() -> tuple[int, socket.socket]:
    """The lock is an abstract socket, which the kernel frees however the process ends."""
    lock = socket.socket(socket.AF_UNIX)
    for domain in _DOMAINS:
        if str(domain) != os.environ.get("ROS_DOMAIN_ID"):
            try:
                lock.bind(f"\0thrust_rl_ros/domain/{domain}")
            except OSError:
                continue
            return domain, lock
    lock.close()
    raise InputError(f"all {len(_DOMAINS)} private DDS domains are in use. End some other demos.")


def _has_fast_dds_3() -> bool:
    try:
        return int(version("rclpy").split(".")[0]) >= _FIRST_RCLPY_ON_FAST_DDS_3
    except PackageNotFoundError:
        return os.environ.get("ROS_DISTRO") not in ("humble", "iron", "jazzy")
