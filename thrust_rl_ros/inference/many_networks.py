"""One network for many robots, each with a history and a recurrent state of its own."""

import numpy as np
import onnx

from thrust_rl_ros.contract.network import CompiledPolicy
from thrust_rl_ros.inference.session import Backend, open_session
from thrust_rl_ros.inference.step_graph import build_step_graph, zeros_of
from thrust_rl_ros.utils.types import Array


class ManyNetworks:
    """The robots take turns, since most published graphs have a batch of one built in. `states` has each one's."""

    def __init__(self, network: onnx.ModelProto, policy: CompiledPolicy, robots: int) -> None:
        self._graph = graph = build_step_graph(network, policy)
        self._session = open_session(graph.model, Backend.CPU)
        self._outputs = [graph.action.name, *(produced for _, produced in graph.states)]
        self._fills = policy.spec.history.fill == "first_frame"
        self.states: list[dict[str, Array] | None] = [None] * robots

    def run(self, frames: Array, robots: Array) -> Array:
        """Return the outputs (robots, outputs) for `frames`. Those that are not among `robots` are zero."""
        graph = self._graph
        outputs = np.zeros((len(frames), graph.action.size))
        for robot in robots.tolist():
            frame = frames[robot : robot + 1]
            state = self.states[robot] or self._first_state(frame)
            action, *renewed = self._session.run(self._outputs, state | {graph.frame.name: frame})
            outputs[robot] = action.ravel()
            self.states[robot] = {fed.name: values for (fed, _), values in zip(graph.states, renewed, strict=True)}
        return outputs

    def reset(self, robots: Array) -> None:
        """Forget what these robots have seen."""
        for robot in robots:
            self.states[robot] = None

    def _first_state(self, frame: Array) -> dict[str, Array]:
        graph = self._graph
        state = {fed.name: zeros_of(fed) for fed, _ in graph.states}
        if graph.history and self._fills:
            state[graph.history.name] = frame.take(graph.history_layout, axis=1, mode="wrap")
        return state
