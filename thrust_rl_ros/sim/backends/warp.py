"""Many robots on MuJoCo Warp, on a GPU or a CPU."""

from typing import Any, cast

import mujoco_warp
import numpy as np
import torch
import warp

from thrust_rl_ros.sim.backends.mujoco_cpu import FASTEST, MujocoCpu
from thrust_rl_ros.sim.task import RobotTask
from thrust_rl_ros.utils.device_array import DeviceArray
from thrust_rl_ros.utils.errors import InputError, one_line
from thrust_rl_ros.utils.types import Array

# What MuJoCo works out from the masses.
_CONSTANTS = ("body_subtreemass", "body_invweight0", "dof_invweight0")
_STATE = ("qpos", "qvel", "qacc_warmstart", "sensordata", "actuator_force", "mocap_pos", "mocap_quat")
CONTACTS_A_ROBOT, CONSTRAINTS_A_ROBOT = 48, 256
# A solver that runs out of iterations does so on the CPU, too.
_HARMLESS = mujoco_warp.OverflowType.ITERATIONS | mujoco_warp.OverflowType.LS_ITERATIONS


class MujocoWarp(MujocoCpu):
    """Steps run on the device, as one CUDA graph. A robot's start and dynamics are drawn and prepared by the CPU
    backend, and then uploaded, so a seed gives the same robots on both.

    A robot with more contacts than there is room for counts as unstable.
    """

    def __init__(self, task: RobotTask, robots: int, threads: int, device: str = "cpu") -> None:
        is_cuda = device != "cpu" and torch.cuda.is_available()
        self._device = torch.device("cuda", torch.cuda.current_device()) if is_cuda else torch.device("cpu")
        super().__init__(task, robots, threads)

    def to_device(self, array: Array) -> Array:
        return cast("Array", DeviceArray(torch.tensor(array, device=self._device)))

    def reset(self, robots: Array, random: np.random.Generator, places: Array | None = None) -> None:
        super().reset(robots, random, places)
        self._upload(robots, self.model_fields | self._state)

    def state_arrays(self) -> list[Array]:
        return [*super().state_arrays(), *self._state.values()]

    def restore(self, arrays: list[Array]) -> None:
        super().restore(arrays)
        self._upload(np.arange(len(self._qpos)), self.model_fields)

    def render(self) -> Array:
        self._qpos[0] = np.asarray(self._live["qpos"][0])
        return super().render()

    def _live_arrays(self) -> dict[str, Array]:
        robots = len(self._qpos)
        self._on_host = self._varied | {name: self.batch.expand(name) for name in _CONSTANTS}
        own = [name for name, values in self._on_host.items() if values.size]
        self._on_host |= {name: self.batch.bind(name) for name in _STATE}
        warp.config.log_level = warp.LOG_WARNING  # It would greet on the standard output.
        with warp.ScopedDevice(str(self._device)):
            try:
                self.warp_model = mujoco_warp.put_model(self.model, dict.fromkeys(own, robots))
            except NotImplementedError as error:
                raise InputError(
                    f"MuJoCo Warp cannot run this robot: {one_line(error)}. Use physics=mujoco_cpu."
                ) from None
            self.warp_model.opt.warn_overflow = False
            self.warp_data = mujoco_warp.make_data(self.model, robots, CONTACTS_A_ROBOT, njmax=CONSTRAINTS_A_ROBOT)
            self.warp_controls = warp.zeros((self._built.substeps, robots, self.model.nu), dtype=float)
        self._period = PhysicsPeriod(self.warp_model, self.warp_data, self.warp_controls)
        self.model_fields = {name: _view(getattr(self.warp_model, name)) for name in own}
        self._state = {name: _view(getattr(self.warp_data, name)) for name in _STATE}
        self._overflow, self._controls = _view(self.warp_data.overflow), _view(self.warp_controls)
        return self._state

    def _upload(self, robots: Array, fields: dict[str, Array]) -> None:
        """Copy these robots' rows, in one transfer."""
        rows = {name: self._on_host[name][robots] for name in fields}
        joined = self.to_device(np.concatenate([each.ravel() for each in rows.values()], dtype=np.float32))
        chosen, start = self.to_device(robots), 0
        for name, each in rows.items():
            if each.size:
                fields[name][chosen] = joined[start : start + each.size].reshape(len(robots), *fields[name].shape[1:])
            start += each.size

    def _advance(self) -> Array:
        controls: Any = self.controls
        self._controls[...] = DeviceArray(controls.tensor.transpose(0, 1))
        self._period.run()
        state = self._state
        unstable: Array = ~(np.abs(state["qvel"]).max(axis=1) < FASTEST) | (self._overflow & ~int(_HARMLESS) != 0)
        self._overflow[...] = 0
        # Masks, since asking whether any is unstable would wait for the device.
        for name in ("qpos", "qvel", "qacc_warmstart", "sensordata", "actuator_force"):
            state[name][...] = np.where(
                unstable[:, None], self._task.start.qpos if name == "qpos" else 0.0, state[name]
            )
        return unstable


class PhysicsPeriod:
    """The physics steps of one control period, on `controls` (steps, robots, actuators)."""

    def __init__(self, model: Any, data: Any, controls: Any) -> None:
        self._model, self._data, self._controls, self._graph = model, data, controls, None
        self.run()  # It compiles the kernels, which a capture must not.
        # Older drivers cannot capture the solver's loop.
        if controls.device.is_cuda and warp.is_conditional_graph_supported():
            with warp.ScopedDevice(controls.device), warp.ScopedCapture() as capture:
                self._launch()
            self._graph = capture.graph

    def run(self) -> None:
        """Start the steps. Warp's stream and torch's default stream wait for each other."""
        with warp.ScopedDevice(self._controls.device):
            if self._graph is None:
                self._launch()
            else:
                warp.capture_launch(self._graph)

    def _launch(self) -> None:
        for step in range(len(self._controls)):
            warp.copy(self._data.ctrl, self._controls[step])
            mujoco_warp.step(self._model, self._data)


def _view(array: Any) -> Any:
    return DeviceArray(warp.to_torch(array))
