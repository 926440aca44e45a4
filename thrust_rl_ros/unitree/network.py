"""A Cyclone DDS participant on one network interface, with Unitree's topics. It is apart from ROS's own."""

import socket
from collections.abc import Callable
from typing import Any
from xml.sax.saxutils import quoteattr

from cyclonedds.builtin import BuiltinDataReader, BuiltinTopicDcpsParticipant
from cyclonedds.core import DDSException, Listener, Policy, Qos
from cyclonedds.domain import Domain, DomainParticipant
from cyclonedds.pub import DataWriter
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic

from thrust_rl_ros.unitree.catalogue import LOOPBACK
from thrust_rl_ros.unitree.idl import idl_type, raw_sample, require_known_types
from thrust_rl_ros.utils.errors import InputError, listed, one_line

_TOPICS = {
    "LowState": "rt/lowstate",
    "LowCmd": "rt/lowcmd",
    "Request": "rt/api/motion_switcher/request",
    "Response": "rt/api/motion_switcher/response",
}
# Robots use domain 0, and Unitree's simulator 1.
_ROBOT_DOMAIN, _SIMULATOR_DOMAIN = 0, 1
# On loopback, release 0.10 discovers by unicast alone.
_ON_LOOPBACK = (
    "<General><AllowMulticast>false</AllowMulticast><DontRoute>true</DontRoute></General>"
    "<Discovery><ParticipantIndex>auto</ParticipantIndex><Peers><Peer Address='127.0.0.1'/></Peers></Discovery>"
)
_MOST_TAKEN = 16


class RobotNetwork:
    """The participant. It writes only through the writers that it is asked for."""

    def __init__(self, family: str, interface: str, domain: int = -1) -> None:
        """A negative `domain` is the usual one for that interface."""
        known = [name for _, name in socket.if_nameindex()]
        if interface not in known:
            cause = f"this computer has no interface '{interface}'" if interface else "no network interface was given"
            advice = f"Set interface to the one that the robot is plugged into, or to {LOOPBACK} for a simulator"
            raise InputError(f"{cause}. {advice}. There are: {listed(known, 12)}.", "interface")
        require_known_types()
        self.interface, self._family = interface, family
        self.domain = domain if domain >= 0 else _SIMULATOR_DOMAIN if interface == LOOPBACK else _ROBOT_DOMAIN
        chosen = f"<General><Interfaces><NetworkInterface name={quoteattr(interface)}/></Interfaces></General>"
        config = f"<CycloneDDS><Domain>{chosen}{_ON_LOOPBACK * (interface == LOOPBACK)}</Domain></CycloneDDS>"
        try:
            self._domain = Domain(self.domain, config)
            self._participant = DomainParticipant(self.domain)
        except DDSException as error:
            advice = "Check that it is up, and has an address"
            raise InputError(f"DDS cannot use interface {interface}: {one_line(error)}. {advice}.") from None
        self._peers = BuiltinDataReader(self._participant, BuiltinTopicDcpsParticipant)
        self._topics: dict[str, Any] = {}
        self._endpoints: list[Any] = []

    def reader(self, struct: str, depth: int = 1, on_data: Callable[[], None] | None = None) -> "TopicReader":
        """Return a reader of others' samples. `on_data` is called on a thread of the library's own."""
        qos = Qos(Policy.Reliability.BestEffort, Policy.History.KeepLast(depth), Policy.IgnoreLocal.Participant)
        listener = Listener(on_data_available=lambda _: on_data()) if on_data else None
        self._endpoints.append(DataReader(self._participant, self._topic(struct), qos, listener))
        return TopicReader(self._endpoints[-1])

    def writer(self, struct: str) -> "TopicWriter":
        """Return a writer, which fits both kinds of reader and never waits for one."""
        qos = Qos(Policy.Reliability.Reliable(0), Policy.History.KeepLast(1))
        self._endpoints.append(DataWriter(self._participant, self._topic(struct), qos))
        return TopicWriter(self._endpoints[-1])

    def host_of(self, participant: Any) -> str:
        """Return the computer on which a participant runs, if it is one of Cyclone DDS and says so."""
        policies = [policy for peer in self._peers.read(1024) if peer.key == participant for policy in peer.qos or ()]
        return next((policy.value for policy in policies if getattr(policy, "key", "") == "__Hostname"), "")

    def close(self) -> None:
        """Leave the network. This waits for a listener that is running."""
        for entity in (*self._endpoints, self._peers, *self._topics.values(), self._participant, self._domain):
            entity.__del__()  # The library has no other way.

    def _topic(self, struct: str) -> Any:
        if struct not in self._topics:
            kind = idl_type(self._family if struct.startswith("Low") else "api", struct)
            self._topics[struct] = Topic(self._participant, _TOPICS[struct], kind)
        return self._topics[struct]


class TopicReader:
    """Samples of one topic."""

    def __init__(self, reader: Any) -> None:
        self._reader = reader

    def take(self, most: int = _MOST_TAKEN) -> list[Any]:
        """Return those that have come, oldest first."""
        return [sample for sample in self._reader.take(most) if sample.sample_info.valid_data]

    def sender_of(self, sample: Any) -> Any:
        """Return the key of the participant that sent a sample, or None if it has left."""
        endpoint = self._reader.get_matched_publication_data(sample.sample_info.publication_handle)
        return endpoint and endpoint.participant_key

    @property
    def is_matched(self) -> bool:
        """Whether any writer is known."""
        return bool(self._reader.get_matched_publications())


class TopicWriter:
    """Sends samples of one topic."""

    def __init__(self, writer: Any) -> None:
        self._writer, self._kind = writer, writer.data_type
        self.write: Callable[[Any], None] = writer.write

    def write_raw(self, data: bytes) -> None:
        """Send a serialised LowState or LowCmd."""
        self.write(raw_sample(self._kind, data))

    @property
    def is_matched(self) -> bool:
        """Whether any reader is known."""
        return bool(self._writer.get_matched_subscriptions())
