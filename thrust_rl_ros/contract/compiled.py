"""A contract compiled against its network."""

import onnx

from thrust_rl_ros.contract.actions import ActionMap
from thrust_rl_ros.contract.network import NetworkPorts
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.spec import PolicySpec


class CompiledPolicy:
    """Every table of a policy. Building it proves that the contract fits the network."""

    def __init__(self, network: onnx.ModelProto, spec: PolicySpec) -> None:
        self.spec = spec
        self.ports = NetworkPorts(network, spec)
        actions = ActionMap(spec, self.ports.action.size)
        also_needed = [("joint_position", "action.mode")] if actions.reads_position else []
        self.tables = ObservationTables(spec, actions.size, also_needed)
        self.observation_inputs = self.ports.observation_inputs(self.tables)
