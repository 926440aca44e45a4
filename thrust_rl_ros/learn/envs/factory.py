"""A Gymnasium id or a robot task, behind one description."""

import hashlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from thrust_rl_ros.contract.actions import ActionMap
from thrust_rl_ros.contract.evidence import SimulationRecord
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.learn.envs.teacher import Teacher, read_teacher
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.utils.errors import InputError, did_you_mean, error_context, one_line
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.user_code import load_reference, split_reference
from thrust_rl_ros.utils.validation import validate

if TYPE_CHECKING:
    from thrust_rl_ros.sim.symmetry import Symmetry
    from thrust_rl_ros.sim.task import RobotTask

OBSERVATION = "obs"
_STEPS_WITHOUT_A_LIMIT = 10_000


class ActionSpace:
    """An environment's action space, and the conversion of the network's actions into it.

    If it is `scaled`, -1 and 1 stand for the finite bounds of a Box.
    """

    def __init__(self, space: spaces.Space[Any], scaled: bool) -> None:
        self.space = space
        self.discrete = isinstance(space, spaces.Discrete)
        self.scaled = scaled and not self.discrete
        if isinstance(space, spaces.Discrete):
            self.outputs, self.first = int(space.n), int(space.start)
        elif isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
            self.low, self.high = space.low.ravel().astype(np.float32), space.high.ravel().astype(np.float32)
            self.outputs = len(self.low)
            bounded = np.maximum(-self.low, self.high) < 1e30
            low, high = np.where(bounded, self.low, -1), np.where(bounded, self.high, 1)
            self.centre, self.reach = (high + low) / 2, (high - low) / 2
        else:
            raise InputError(f"its actions are {space}. Wrap it so that they are Discrete, or a Box of floats.")

    def for_environment(self, actions: Array) -> Array:
        """Convert `actions`: (environments, outputs), or (environments,) indices if they are discrete."""
        if self.discrete:
            return actions + self.first
        if self.scaled:
            actions = np.minimum(np.maximum(actions * self.reach + self.centre, self.low), self.high)
        return actions.reshape(len(actions), *(self.space.shape or ())).astype(self.space.dtype, copy=False)


@dataclass(frozen=True)
class EnvFactory:
    """What a run needs to know of its environment, and `make`, which gives that many copies of it.

    `digest` changes with the robot's model files, and `asset_digest` with its meshes. `notes` are for the user.
    `make_on_device` gives those to train on, if their physics runs where the networks do.
    """

    tables: ObservationTables
    actions: ActionSpace
    make: Callable[[int], VectorEnv[Any, Any, Any]]
    episode_steps: int
    symmetry: "Symmetry | None" = None
    reward_names: list[str] = field(default_factory=list)
    digest: str = ""
    asset_digest: str = ""
    describe_robot: Callable[[PolicySpec], SimulationRecord] | None = None
    notes: list[str] = field(default_factory=list)
    task: "RobotTask | None" = None
    teacher: Teacher | None = None
    make_on_device: Callable[[int], VectorEnv[Any, Any, Any]] | None = None

    @property
    def inputs(self) -> int:
        """The size of the stacked observation."""
        return len(self.tables.history_index[None])

    @property
    def error_unit(self) -> str:
        """That of the tracking error, or nothing if there is no command to follow."""
        return self.task.error_unit if self.task else ""

    @property
    def is_robot(self) -> bool:
        """Whether the policy drives joints."""
        return bool(self.tables.spec.joint_names)

    def under(self, spec: PolicySpec) -> "EnvFactory":
        """Return it with the tables of a robot's contract that has other limits. Its environments stay."""
        if not self.is_robot:
            return self
        return replace(self, tables=ObservationTables(spec, ActionMap(spec, self.actions.outputs).size))


def make_env_factory(recipe: Recipe) -> EnvFactory:
    """Check that the recipe's environment exists, and return its factory."""
    teacher = read_teacher(recipe) if recipe.teacher else None
    with environment_context(recipe):
        factory = _robot_factory(recipe, teacher) if recipe.task else _gymnasium_factory(recipe)
    if teacher is None:
        return factory
    frame, outputs = teacher.policy.tables.frame_size, teacher.policy.ports.action.size
    expected = factory.tables.frame_size, 1 if factory.actions.discrete else factory.actions.outputs
    if not factory.is_robot and (frame, outputs) != expected:
        with recipe.locating_errors():
            raise InputError("its observation or action is not this environment's. Choose another.", "teacher")
    return replace(factory, teacher=teacher, digest=factory.digest + teacher.digest)


@contextmanager
def environment_context(recipe: Recipe) -> Iterator[None]:
    """Put the recipe's task or environment, with its line, in front of any InputError."""
    subject = ("task", "") if recipe.task else (f"environment '{recipe.environment}'", "environment")
    with recipe.locating_errors(), error_context(*subject):
        yield


def _robot_factory(recipe: Recipe, teacher: Teacher | None) -> EnvFactory:
    from thrust_rl_ros.sim.backends.registry import DEFAULT_BACKEND
    from thrust_rl_ros.sim.environment import RobotEnvironments
    from thrust_rl_ros.sim.robot_facts import untried_record
    from thrust_rl_ros.sim.symmetry import find_symmetry
    from thrust_rl_ros.sim.task import RobotTask

    assert recipe.task is not None
    task = RobotTask(recipe.task, recipe.name, teacher.policy.tables if teacher else None)
    probe = RobotEnvironments(task, 2, threads=1)
    probe.reset(seed=0)
    probe.step(np.zeros(probe.action_space.shape or ()))
    on_device = partial(RobotEnvironments, task, threads=recipe.threads, backend=recipe.physics, device=recipe.device)
    return EnvFactory(
        task.tables,
        ActionSpace(probe.single_action_space, scaled=False),
        lambda count: RobotEnvironments(task, count, recipe.threads),
        task.episode_steps,
        find_symmetry(task) if recipe.ppo.mirror else None,
        task.reward_manager.reward_names,
        task.digest,
        task.asset_digest,
        partial(untried_record, task.robot),
        task.robot.notes,
        task,
        make_on_device=None if recipe.physics == DEFAULT_BACKEND else on_device,
    )


def _gymnasium_factory(recipe: Recipe) -> EnvFactory:
    name: str | EnvSpec = str(recipe.environment)
    options, digest = recipe.environment_options, ""
    if reference := split_reference(name):
        # Its own class attribute gives the time limit, as a registration would.
        made = load_reference(*reference)
        name = EnvSpec("Own-v0", made, max_episode_steps=getattr(made, "max_episode_steps", None))
        digest = hashlib.sha256(reference[0].read_bytes()).hexdigest()
    probe, native = _probe(name, options)
    with closing(probe):
        if not probe.single_observation_space.is_np_flattenable:
            raise InputError(f"its observations, {probe.single_observation_space}, have no fixed size. Wrap it.")
        actions = ActionSpace(probe.single_action_space, scaled=True)
        _try_a_step(probe, actions)
    limit = options.get("max_episode_steps") or getattr(probe.spec, "max_episode_steps", None)
    observed = {"term": "extra", "name": OBSERVATION, "history_length": recipe.history}
    observed["params"] = {"key": OBSERVATION, "size": spaces.flatdim(probe.single_observation_space)}
    contract = {
        "name": recipe.name,
        "control_dt": min(max(1 / (probe.metadata.get("render_fps") or 50), 1e-4), 10),
        "observation": [observed],
        "origin": {"framework": "thrust_rl_ros"},
    }
    tables = ObservationTables(validate(PolicySpec, contract), 1 if actions.discrete else actions.outputs)
    steps = int(limit) if limit and limit > 0 else _STEPS_WITHOUT_A_LIMIT
    return EnvFactory(tables, actions, lambda count: _vectorise(name, count, native, options), steps, digest=digest)


def _probe(name: str | EnvSpec, options: dict[str, Any]) -> tuple[VectorEnv[Any, Any, Any], bool]:
    """Return one environment, and whether it is natively vectorised."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # Only `make` imports the module of "module:id", and finds the newest version of an id without one.
            single = gymnasium.make(name, **options)
            single.close()
            native = single.spec is not None and single.spec.vector_entry_point is not None
            try:
                return _vectorise(name, 1, native, options), native
            except TypeError:  # The vector version does not take these options.
                return _vectorise(name, 1, False, options), False
    except gymnasium.error.NameNotFound:
        raise InputError(f"Gymnasium has no such id. {did_you_mean(str(name), gymnasium.registry)}") from None
    except Exception as error:  # An environment may raise anything.
        if _stems_from_ctrl_c(error):
            raise KeyboardInterrupt from None
        reason = one_line(error).split(" was raised from the environment creator")[0]
        raise InputError(f"Gymnasium cannot make it: {reason}. Check the id and environment_options.") from None


def _stems_from_ctrl_c(error: BaseException | None) -> bool:
    """Gymnasium reports an interrupted import of MuJoCo as a missing package."""
    return error is not None and (isinstance(error, KeyboardInterrupt) or _stems_from_ctrl_c(error.__cause__))


def _try_a_step(probe: VectorEnv[Any, Any, Any], actions: ActionSpace) -> None:
    """An option of the wrong type often shows only now."""
    neutral = np.zeros(1, dtype=np.int64) if actions.discrete else np.zeros((1, actions.outputs), dtype=np.float32)
    try:
        first, second = probe.reset(seed=0)[1], probe.step(actions.for_environment(neutral))[4]
    except Exception as error:
        reason = f"{type(error).__name__}: {one_line(error)}"
        raise InputError(f"its first step failed with {reason}. Check environment_options.") from None
    if np.shape(first.get("privileged", ())) != np.shape(second.get("privileged", ())):
        raise InputError('its reset and its step give different info["privileged"]. Give the same shape in both.')


def _vectorise(name: str | EnvSpec, count: int, native: bool, options: dict[str, Any]) -> VectorEnv[Any, Any, Any]:
    if native:
        return gymnasium.make_vec(name, count, "vector_entry_point", **options)
    settings = {"autoreset_mode": AutoresetMode.SAME_STEP}
    return gymnasium.make_vec(name, count, "sync", settings, disable_env_checker=True, **options)
