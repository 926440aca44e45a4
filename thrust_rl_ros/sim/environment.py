"""A robot task as a Gymnasium environment. Frames and targets come from the contract's own code."""

import itertools
import json
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from thrust_rl_ros.contract.actions import ActionMap
from thrust_rl_ros.contract.frames import FrameBuilder
from thrust_rl_ros.contract.signals import Signals
from thrust_rl_ros.contract.spec import bounds
from thrust_rl_ros.contract.state import STATE_FIELDS, RobotState
from thrust_rl_ros.sim.backends.registry import BACKENDS, DEFAULT_BACKEND
from thrust_rl_ros.sim.task import RobotTask
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.types import Array

Info = dict[str, Any]
_LARGEST = float(np.finfo(np.float32).max)


class RobotEnvironments(VectorEnv[Array, Array, Array]):
    """Many robots. An observation is one frame; `info["privileged"]` is what only a critic may see.

    `sensed` and `command` are the inputs of the last frame.
    """

    def __init__(
        self, task: RobotTask, num_envs: int, threads: int = 0, autoreset: bool = True, backend: str = DEFAULT_BACKEND
    ) -> None:
        self.task, self.num_envs, self.autoreset = task, num_envs, autoreset
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP if autoreset else AutoresetMode.DISABLED}
        self.single_observation_space = gymnasium.spaces.Box(-_LARGEST, _LARGEST, (task.tables.frame_size,))
        self.single_action_space = _action_space(task)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.robots = BACKENDS[backend](task, num_envs, threads)
        self._frames = FrameBuilder(task.tables, num_envs)
        self._actions = ActionMap(task.spec, task.outputs, num_envs)
        read = [name for name in STATE_FIELDS if name in task.tables.needed_by or name == "joint_position"]
        self.sensed = {name: np.zeros((num_envs, task.tables.size_of(name))) for name in read}
        self.command = np.tile(task.tables.command.rest, (num_envs, 1))
        low, high = np.transpose(task.settings.commands.spans)
        self._lowest_command, self._command_span = low, high - low
        self._action = np.zeros((num_envs, task.action_size))
        self._steps, self._next_command, self._next_push = np.zeros((3, num_envs))

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        """Start all robots anew, or those in `options["reset_mask"]`."""
        super().reset(seed=seed)
        chosen = np.flatnonzero((options or {}).get("reset_mask", np.ones(self.num_envs)))
        self.robots.reset(chosen, self.np_random)
        self._frames.reset(chosen)
        self._actions.reset(chosen)
        self._steps[chosen] = self._action[chosen] = 0
        self._draw_commands(chosen)
        self._next_push[chosen] = self._after(chosen, self.task.settings.randomise.push_seconds)
        signals = self._signals(self._action)
        return self._observe(signals, chosen), self._info(signals)

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        output = np.asarray(actions, dtype=np.float64).reshape(self.num_envs, -1)
        action, clipped = self._actions.choose(output)
        self._frames.commit(action, clipped)
        unstable = self.robots.step(self._actions.targets(output, clipped, self.sensed["joint_position"]))
        self._steps += 1
        signals = self._signals(action)
        score = self.task.reward_manager(signals)
        self._action[...] = action
        reward, terminated = np.where(unstable, 0.0, score.reward), score.terminated | unstable
        truncated = ~terminated & (self._steps >= self.task.episode_steps)

        # The step was rewarded under the command that the policy saw. The next frame has the new one.
        self._draw_commands((self._steps >= self._next_command).nonzero()[0])
        if len(pushed := (self._steps >= self._next_push).nonzero()[0]):
            self.robots.push(pushed, self.np_random)
            self._next_push[pushed] = self._after(pushed, self.task.settings.randomise.push_seconds)
        frames, info = self._observe(signals, slice(None)), self._info(signals)
        info |= {"reward_terms": score.terms.T, "unstable": unstable}
        if self.autoreset and (ended := terminated | truncated).any():
            final = {"final_obs": frames, "_final_obs": ended, "final_info": info, "_final_info": ended}
            frames, first_info = self.reset(options={"reset_mask": ended})
            info = info | first_info | final
        return frames, reward, terminated, truncated, info

    def snapshot(self) -> tuple[list[Array], str]:
        """Return all that the next steps depend on: arrays, and the random state as text."""
        arrays = itertools.chain(*self._state_arrays())
        return [array.copy() for array in arrays], json.dumps(self.np_random.bit_generator.state)

    def restore(self, arrays: list[Array], random_state: str) -> bool:
        """Go back to a snapshot, if it fits."""
        own, physics, of_policy = self._state_arrays()
        if [array.shape for array in arrays] != [array.shape for array in (*own, *physics, *of_policy)]:
            return False
        start, stop = len(own), len(own) + len(physics)
        self.robots.restore(arrays[start:stop])
        for live, saved in zip(own + of_policy, arrays[:start] + arrays[stop:], strict=True):
            live[...] = saved
        self.np_random.bit_generator.state = json.loads(random_state)
        return True

    def close_extras(self, **kwargs: Any) -> None:
        self.robots.close()

    def _state_arrays(self) -> tuple[list[Array], list[Array], list[Array]]:
        own = [self.command, self._action, self._steps, self._next_command, self._next_push, *self.sensed.values()]
        return own, self.robots.state_arrays(), [*self._frames.state_arrays(), *self._actions.state_arrays()]

    def _signals(self, action: Array) -> Signals:
        own = {"step": self._steps[:, None], "command": self.command, "action": action, "last_action": self._action}
        return self.task.reward_manager.derive(self.robots.read() | {name: array.copy() for name, array in own.items()})

    def _observe(self, signals: Signals, chosen: Array | slice) -> Array:
        """Take a new sample of the chosen robots' sensors. The others keep theirs, and so their frame."""
        for name, sensed in self.sensed.items():
            true = signals[name][chosen]
            if not (deviation := getattr(self.task.settings.randomise.noise, name)):
                sensed[chosen] = true
            elif name == "orientation":
                half_angles = self.np_random.normal(0.0, deviation / 2, (3, len(true)))
                turned = np.stack(rotation.multiply(list(true.T), (*half_angles, 1.0)), axis=1)
                sensed[chosen] = turned / np.linalg.norm(turned, axis=1, keepdims=True)
            else:
                sensed[chosen] = true + deviation * self.np_random.standard_normal(true.shape)
        return self._frames.build(RobotState(**self.sensed, extra=None), self.command).copy()

    def _info(self, signals: Signals) -> Info:
        parts = [signals[name] for name in self.task.settings.privileged]
        return {"privileged": np.concatenate(parts, axis=1, dtype=np.float32)} if parts else {}

    def _draw_commands(self, chosen: Array) -> None:
        if len(chosen):
            commands, random = self.task.settings.commands, self.np_random
            drawn = self._lowest_command + self._command_span * random.random(self.command[chosen].shape)
            # Without these, standing, walking straight and turning on the spot would hardly ever be asked for.
            is_at_rest = random.random(drawn.shape) < commands.zero_share
            is_at_rest |= random.random((len(chosen), 1)) < commands.standing_share
            self.command[chosen] = np.where(is_at_rest, self.task.tables.command.rest, drawn)
            self._next_command[chosen] = self._after(chosen, commands.seconds)

    def _after(self, chosen: Array, seconds: tuple[float, float]) -> Array:
        steps: Array = self._steps[chosen] + self.np_random.uniform(*seconds, len(chosen)) / self.task.spec.control_dt
        return steps


class RobotEnvironment(gymnasium.Env[Array, Any]):
    """One robot, which can be rendered."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012  # Gymnasium declares it so.

    def __init__(self, task: RobotTask, render_mode: str | None = None) -> None:
        self.vector = RobotEnvironments(task, 1, threads=1, autoreset=False)
        self.observation_space = self.vector.single_observation_space
        self.action_space = self.vector.single_action_space
        self.metadata = self.metadata | {"render_fps": round(1 / task.spec.control_dt)}
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        self.vector.np_random = self.np_random
        frames, info = self.vector.reset()
        return frames[0], {key: values[0] for key, values in info.items()}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, Info]:
        frames, reward, terminated, truncated, info = self.vector.step(np.asarray(action)[None])
        return frames[0], float(reward[0]), bool(terminated[0]), bool(truncated[0]), {k: v[0] for k, v in info.items()}

    def render(self) -> Any:
        return None if self.render_mode is None else self.vector.robots.render()

    def close(self) -> None:
        self.vector.robots.close()


def _action_space(task: RobotTask) -> gymnasium.Space[Any]:
    if task.spec.action.table is not None:
        return gymnasium.spaces.Discrete(task.outputs)
    # The contract's clip, where it has one, is the only bound. Any other action is taken as it is.
    low, high = bounds(task.spec.action.clip, task.outputs, "action.clip")
    return gymnasium.spaces.Box(low.astype(np.float32), high.astype(np.float32))
