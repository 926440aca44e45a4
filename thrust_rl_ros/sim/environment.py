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
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.signals import Signals
from thrust_rl_ros.contract.spec import bounds
from thrust_rl_ros.contract.state import STATE_FIELDS, RobotState
from thrust_rl_ros.sim.backends.registry import DEFAULT_BACKEND, backend_class
from thrust_rl_ros.sim.task import RobotTask
from thrust_rl_ros.sim.terrain import Curriculum
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.types import Array

Info = dict[str, Any]
_SECONDS_JUDGED = 1.0
_SLOWEST_JUDGED = 0.2  # m/s. An episode of slower commands says nothing of the ground.
_LARGEST = float(np.finfo(np.float32).max)


class RobotEnvironments(VectorEnv[Array, Array, Array]):
    """Many robots. An observation is one frame; `info["privileged"]` is what only a critic or a teacher may see.

    `sensed` and `command` are the inputs of the last frame. All that a step takes and gives is on the backend's device.
    Without `autoreset`, as for a validation, robots start at any level of a terrain.
    """

    def __init__(
        self,
        task: RobotTask,
        num_envs: int,
        threads: int = 0,
        autoreset: bool = True,
        backend: str = DEFAULT_BACKEND,
        device: str = "cpu",
    ) -> None:
        self.task, self.num_envs, self.autoreset = task, num_envs, autoreset
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP if autoreset else AutoresetMode.DISABLED}
        self.single_observation_space = gymnasium.spaces.Box(-_LARGEST, _LARGEST, (task.tables.frame_size,))
        self.single_action_space = _action_space(task)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.robots = backend_class(backend)(task, num_envs, threads, device)
        to_device, tables = self.robots.to_device, task.tables
        self._frames = [FrameBuilder(each, num_envs, to_device) for each in task.observers]
        self._actions = ActionMap(task.spec, task.outputs, num_envs, to_device)
        read = [name for name in STATE_FIELDS if name in tables.needed_by or name == "joint_position"]
        self.sensed = {name: to_device(np.zeros((num_envs, tables.size_of(name)))) for name in (*read, *tables.extras)}
        self.command = to_device(np.tile(tables.command.rest, (num_envs, 1)))
        low, high = np.transpose(task.settings.commands.spans)
        self._lowest_command, self._command_span = low, high - low
        self._action = to_device(np.zeros((num_envs, task.action_size)))
        self._steps, self._next_command, self._next_push = np.zeros((3, num_envs))
        self._curriculum = task.terrain and Curriculum(task.terrain, num_envs)
        # Over an episode: the velocity along the command, and the command itself, each times the commanded speed.
        self._travel = to_device(np.zeros((num_envs, 2)))

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        """Start all robots anew, or those in `options["reset_mask"]`."""
        super().reset(seed=seed)
        chosen, places = np.flatnonzero((options or {}).get("reset_mask", np.ones(self.num_envs))), None
        if self._curriculum:
            self._curriculum.levels *= seed is None
            places = self._curriculum.places(chosen, self.np_random, at_any_level=not self.autoreset)
            self._travel[chosen] = 0.0
        self.robots.reset(chosen, self.np_random, places)
        for builder in self._frames:
            builder.reset(chosen)
        self._actions.reset(chosen)
        self._steps[chosen] = self._action[chosen] = 0
        self._draw_commands(chosen)
        self._next_push[chosen] = self._after(chosen, self.task.settings.randomise.push_seconds)
        signals = self._signals(self._action)
        return self._observe(signals, chosen), self._info(signals)

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        output = np.asarray(actions, dtype=np.float64, like=self._action).reshape(self.num_envs, -1)
        action, clipped = self._actions.choose(output)
        for builder in self._frames:
            builder.commit(action, clipped)
        unstable = self.robots.step(self._actions.targets(output, clipped, self.sensed["joint_position"]))
        self._steps += 1
        signals = self._signals(action)
        score = self.task.reward_manager(signals)
        self._action[...] = action
        reward, terminated = np.where(unstable, 0.0, score.reward), score.terminated | unstable
        truncated = ~terminated & (self._steps >= self.task.episode_steps)
        progress = self._progress(signals)

        # The step was rewarded under the command that the policy saw. The next frame has the new one.
        self._draw_commands((self._steps >= self._next_command).nonzero()[0])
        if len(pushed := (self._steps >= self._next_push).nonzero()[0]):
            self.robots.push(pushed, self.np_random)
            self._next_push[pushed] = self._after(pushed, self.task.settings.randomise.push_seconds)
        frames, info = self._observe(signals, slice(None)), self._info(signals)
        info |= {"reward_terms": score.terms.T, "unstable": unstable} | progress
        if self.autoreset and (ended := np.asarray(terminated | truncated)).any():
            self._judge(np.flatnonzero(ended), terminated)
            final = {"final_obs": frames, "_final_obs": ended, "final_info": info, "_final_info": ended}
            frames, first_info = self.reset(options={"reset_mask": ended})
            info = info | first_info | final
        return frames, reward, terminated, truncated, info

    def spread_episodes(self) -> None:
        """Let the time limits fall evenly, as they do late in training. Resets cost less when they come together."""
        self._steps[:] = np.arange(self.num_envs) * self.task.episode_steps // self.num_envs
        self._next_command += self._steps
        self._next_push += self._steps

    def snapshot(self) -> tuple[list[Array], str]:
        """Return all that the next steps depend on: arrays, and the random state as text."""
        arrays = itertools.chain(*self._state_arrays())
        return [np.array(array) for array in arrays], json.dumps(self.np_random.bit_generator.state)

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
        own += [self._curriculum.levels, self._travel] if self._curriculum else []
        of_policy = [array for builder in self._frames for array in builder.state_arrays()]
        return own, self.robots.state_arrays(), of_policy + self._actions.state_arrays()

    def _signals(self, action: Array) -> Signals:
        step = self.robots.to_device(self._steps[:, None])
        own = {"step": step, "command": self.command, "action": action, "last_action": self._action}
        return self.task.reward_manager.derive(self.robots.read() | {name: array.copy() for name, array in own.items()})

    def _observe(self, signals: Signals, chosen: Array | slice) -> Array:
        """Take a new sample of the chosen robots' sensors. The others keep theirs, and so their frame."""
        spans = self.task.settings.randomise
        for name, sensed in self.sensed.items():
            true = self._true(name, signals, self.task.tables)[chosen]
            if name == "joint_position" and spans.encoder_zero:
                true = true + signals["encoder_zero"][chosen]
            if not (deviation := getattr(spans.noise, name, 0.0)):
                sensed[chosen] = true
            elif name == "orientation":
                half_angles = self.np_random.normal(0.0, deviation / 2, (3, len(true)))
                turned = np.stack(rotation.multiply(list(true.T), (*self.robots.to_device(half_angles), 1.0)), axis=1)
                sensed[chosen] = turned / np.linalg.norm(turned, axis=1, keepdims=True)
            else:
                sensed[chosen] = true + deviation * self.np_random.standard_normal(true.shape)
        return self._frame(self._frames[0], self.sensed).copy()

    def _true(self, name: str, signals: Signals, tables: ObservationTables) -> Array:
        return self.robots.scan(tables.scan.points) if tables.scan and name in tables.scan.signals else signals[name]

    def _frame(self, frames: FrameBuilder, inputs: Signals) -> Array:
        return frames.build(RobotState(**{name: inputs.get(name) for name in STATE_FIELDS}, extra=inputs), self.command)

    def _info(self, signals: Signals) -> Info:
        """A teacher's frame, which is free of noise, comes last."""
        parts = [signals[name] for name in self.task.settings.privileged]
        for frames in self._frames[1:]:
            inputs = {name: self._true(name, signals, frames.tables) for name in frames.tables.needed_by}
            parts.append(self._frame(frames, inputs))
        return {"privileged": np.concatenate(parts, axis=1, dtype=np.float32)} if parts else {}

    def _progress(self, signals: Signals) -> Info:
        """Return how far each robot is from its command, whether that is in its last second, and the robot's level."""
        command, progress = signals["command"], {}
        if self.task.error_unit:
            is_goal = "site_position" in signals
            error = (
                command[:, :3] - signals["site_position"]
                if is_goal
                else command[:, :2] - signals["linear_velocity"][:, :2]
            )
            steps_left = np.minimum(self._next_command, self.task.episode_steps) - self._steps
            progress["tracking_error"] = np.sqrt(np.einsum("ij,ij->i", error, error))
            progress["is_settled"] = steps_left * self.task.spec.control_dt < _SECONDS_JUDGED
        if self._curriculum:
            for column, velocity in enumerate((signals["linear_velocity"], command)):
                self._travel[:, column] += np.einsum("ij,ij->i", velocity[:, :2], command[:, :2])
            progress["terrain_level"] = self._curriculum.levels.copy()
        return progress

    def _judge(self, ended: Array, terminated: Array) -> None:
        if self._curriculum:
            achieved, asked = np.asarray(self._travel[ended]).T
            is_fair = asked > _SLOWEST_JUDGED**2 * self._steps[ended]
            followed = np.divide(achieved, asked, out=np.full(len(ended), np.nan), where=is_fair)
            self._curriculum.judge(ended, followed, np.asarray(terminated[ended]))

    def _draw_commands(self, chosen: Array) -> None:
        if len(chosen):
            commands, random = self.task.settings.commands, self.np_random
            drawn = self._lowest_command + self._command_span * random.random((len(chosen), len(commands.spans)))
            if not commands.goal:
                # Without these, standing, walking straight and turning on the spot would hardly ever be asked for.
                is_at_rest = random.random(drawn.shape) < commands.zero_share
                drawn[is_at_rest | (random.random((len(chosen), 1)) < commands.standing_share)] = 0.0
            self.command[chosen, : len(commands.spans)] = drawn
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
