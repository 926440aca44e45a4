"""A recipe: all that decides a training run. Every key is declared here once, with its meaning and range."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PrivateAttr, field_validator, model_validator

from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.contract.spec import MAX_HISTORY, Name
from thrust_rl_ros.tasks.spec import TaskSpec
from thrust_rl_ros.utils.errors import InputError, did_you_mean, wrong_value
from thrust_rl_ros.utils.user_code import split_reference
from thrust_rl_ros.utils.validation import Section
from thrust_rl_ros.utils.yaml_io import TypedFile

VERSION = 2  # Version 1 has no teacher, memory, terrain, goals or choice of physics.
_MANY = 10**7
_LARGEST_MIXED_SHARE = 0.9

Activation = Literal["tanh", "relu", "elu"]
_Path = Annotated[str, Field(min_length=1, max_length=4096)]
_Paths = Annotated[list[_Path], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Network(Section):
    """The actor, the critic and the Q network are each a multilayer perceptron of this shape, after any memory."""

    hidden: list[Annotated[int, Field(ge=1, le=8192)]] = Field(
        default=[64, 64], max_length=16, description="Layer widths."
    )
    activation: Activation = Field(default="tanh", description="What follows each hidden layer.")
    normalise: bool = Field(default=True, description="Scale observations by their running mean and deviation.")
    memory: Literal["none", "lstm", "gru"] = Field(default="none", description="A recurrent layer, before the others.")
    memory_size: int = Field(default=64, ge=1, le=8192, description="Its width.")


class AlgorithmSettings(Section):
    """What every algorithm has. A field of this type in Recipe makes its name an algorithm's."""

    rollout_steps: int = Field(default=128, ge=1, le=_MANY, description="Steps of each environment between updates.")
    batch_size: int = Field(default=256, ge=1, le=_MANY, description="Samples in a minibatch.")
    learning_rate: float = Field(default=3e-4, gt=0, le=1, description="Adam's rate at the start.")
    max_gradient_norm: float = Field(default=1.0, gt=0, description="Longer gradients are shortened to this.")


class _ReinforcementSettings(AlgorithmSettings):
    discount: float = Field(default=0.99, ge=0, le=1, description="Gamma.")


class BcSettings(AlgorithmSettings):
    """Behaviour cloning. Its rate falls to zero."""

    learning_rate: float = Field(default=1e-3, gt=0, le=1, description="Adam's rate at the start.")


class DistillationSettings(AlgorithmSettings):
    """Distillation of a `teacher`. Its rate falls to zero."""

    rollout_steps: int = Field(default=24, ge=1, le=_MANY, description="Steps of each environment between updates.")
    batch_size: int = Field(default=768, ge=1, le=_MANY, description="Samples in a minibatch.")
    learning_rate: float = Field(default=2e-3, gt=0, le=1, description="Adam's rate at the start.")
    epochs: int = Field(default=4, ge=1, le=1000, description="Passes over each rollout.")
    noise: float = Field(default=0.1, ge=0, le=100, description="Deviation of the noise on the student's actions.")


class PpoSettings(_ReinforcementSettings):
    """Proximal policy optimisation."""

    schedule: Literal["constant", "linear", "adaptive"] = Field(
        default="linear",
        description="The rate stays constant, falls to zero (linear), or follows target_kl (adaptive).",
    )
    target_kl: float = Field(
        default=0.02, gt=0, description="An adaptive rate keeps KL within a factor of two of this."
    )
    epochs: int = Field(default=10, ge=1, le=1000, description="Passes over each rollout.")
    gae_lambda: float = Field(default=0.95, ge=0, le=1, description="Lambda of the advantage estimate.")
    clip: float = Field(default=0.2, gt=0, description="How far the probability ratio may leave 1.")
    value_clip: float | None = Field(default=None, gt=0, description="How far a value may leave its old one.")
    value_weight: float = Field(default=0.5, ge=0, description="Weight of the value loss.")
    entropy_weight: float = Field(default=0.0, ge=0, description="Weight of the entropy bonus.")
    initial_std: float = Field(
        default=1.0, gt=0, le=100, description="Exploration noise of continuous actions at the start."
    )
    scale_rewards: bool = Field(default=False, description="Divide rewards by the running deviation of the return.")
    mirror: bool = Field(default=False, description="Also learn from each sample's mirror image; for a robot task.")
    held_out: float = Field(default=0.0, ge=0, le=0.5, description="Share of each rollout that only tests the critic.")
    warm_up_share: float = Field(
        default=0.1,
        ge=0,
        lt=1,
        description="After a `start` or cloning, share of the run in which only the critic learns.",
    )


class DqnSettings(_ReinforcementSettings):
    """Deep Q-learning."""

    schedule: Literal["constant", "linear"] = Field(default="constant", description="The rate stays, or falls to zero.")
    updates: int = Field(default=32, ge=1, le=_MANY, description="Gradient steps after each rollout.")
    capacity: int = Field(default=100_000, ge=1, le=10**9, description="Transitions that the replay holds.")
    warm_up: int = Field(default=1000, ge=1, description="Transitions gathered before the first update.")
    double: bool = Field(default=True, description="Use the Double DQN target.")
    n_step: int = Field(default=1, ge=1, le=100, description="Rewards summed before bootstrapping.")
    huber_delta: float = Field(default=1.0, gt=0, description="Where the loss turns from square to linear.")
    target_period: int = Field(default=128, ge=1, description="Gradient steps between copies to the target network.")
    final_epsilon: float = Field(
        default=0.05, ge=0, le=1, description="The share of random actions falls from 1 to this."
    )
    exploration_share: float = Field(default=0.2, gt=0, le=1, description="Share of the run that this fall takes.")
    hold_steps: float = Field(
        default=1.0, ge=1, description="How long a random action lasts on average. Brief ones may cancel out."
    )
    prioritised: bool = Field(default=False, description="Replay transitions with a large error more often.")
    priority_exponent: float = Field(default=0.6, ge=0, le=1, description="Alpha of prioritised replay.")
    weight_exponent: float = Field(default=0.4, ge=0, le=1, description="Beta at the start; it rises to 1.")


class FromBags(BagSettings):
    """How to learn from `bags`, and what they cannot say themselves."""

    share: float = Field(
        default=1.0, ge=0, le=1, description="Their share of each update: 1 alone, up to 0.9 mixed, 0 only to clone."
    )
    held_out: float = Field(default=0.1, ge=0, le=0.5, description="Share not learnt from, in whole episodes.")
    max_drift: float = Field(default=0.5, gt=0, description="PPO's cap on the KL from the policy that acted (nat).")
    conservative_weight: float = Field(default=0.01, ge=0, description="Weight of DQN's conservative (CQL) term.")
    cloning_steps: int = Field(
        default=1_000_000, ge=1, le=10**11, description="Steps drawn for cloning, where PPO has no `start`."
    )
    reward_topic: Name | None = Field(default=None, description="A topic of numbers, in place of the task's rewards.")


class Validation(Section):
    """Greedy episodes: the same ones pick the best checkpoint, and others score it at the end."""

    times: int = Field(default=20, ge=1, le=1000, description="Validations in the run, evenly spaced.")
    episodes: int = Field(default=20, ge=1, le=100_000, description="Episodes in each.")
    test_episodes: int = Field(default=100, ge=1, le=100_000, description="Episodes of the final score.")


class Alarms(Section):
    """Where WARN begins. ERROR begins five times as far out."""

    kl: float = Field(default=0.15, gt=0, description="KL of one update.")
    exploration: float = Field(default=0.05, ge=0, le=1, description="What is left of PPO's exploration.")
    stall_seconds: float = Field(default=30.0, gt=0, description="Time without a step.")
    stall_validations: int = Field(default=8, ge=1, description="Validations in a row that are worse than the best.")


@dataclass(frozen=True)
class _Origin:
    """pydantic compares private attributes too, but equal values make equal recipes, wherever they were typed."""

    file: TypedFile | None = field(default=None, compare=False)
    notes: Sequence[str] = field(default=(), compare=False)


class Recipe(Section):
    """What to learn, and how."""

    version: int = Field(default=VERSION, ge=1, description="Of the recipe format.")
    name: Name = Field(default="policy", description="The policy's name; by default that of the recipe's file.")
    algorithm: str = Field(description="How to learn: ppo, dqn, distillation, or bc for behaviour cloning.")
    environment: _Path | None = Field(
        default=None, description="A Gymnasium id, or FILE.py:CLASS. Give this or `task`."
    )
    environment_options: dict[str, Any] = Field(default={}, description="Keyword arguments for `gymnasium.make`.")
    history: int = Field(default=1, ge=1, le=MAX_HISTORY, description="Frames of a Gymnasium environment to stack.")
    steps: int = Field(ge=1, le=10**13, description="Environment steps in all, rounded up to whole rollouts.")
    num_envs: int = Field(default=8, ge=1, le=65_536, description="Environments in each process.")
    seed: int = Field(default=0, ge=0, lt=2**63, description="Decides every random choice.")
    device: Literal["cpu", "cuda", "auto"] = Field(
        default="cpu", description="Where the networks learn; auto with physics=warp."
    )
    physics: Literal["mujoco_cpu", "warp"] = Field(
        default="mujoco_cpu", description="What steps a robot task: MuJoCo on the CPU, or MuJoCo Warp on `device`."
    )
    threads: int = Field(default=1, ge=1, le=1024, description="For torch and for the physics, in each process.")
    metrics: list[Name] = Field(default=[], max_length=256, description="Installed metrics to add.")
    bags: _Paths = Field(default=[], max_length=10_000, description="Recordings to learn from, or folders of them.")
    start: _Path | None = Field(
        default=None, description="A run's folder, a checkpoint or a policy file to go on from."
    )
    teacher: _Path | None = Field(default=None, description="A policy file, or a run's folder, to distil.")
    task: TaskSpec | None = None
    network: Network = Network()
    ppo: PpoSettings = PpoSettings()
    dqn: DqnSettings = DqnSettings()
    bc: BcSettings = BcSettings()
    distillation: DistillationSettings = DistillationSettings()
    from_bags: FromBags = FromBags()
    validation: Validation = Validation()
    alarms: Alarms = Alarms()
    _origin: _Origin = PrivateAttr(_Origin())

    def typed_in(self, file: TypedFile, notes: Sequence[str] = ()) -> "Recipe":
        """Return a copy that remembers its file, for `locating_errors`, and its `notes`."""
        recipe = self.model_copy()
        recipe._origin = _Origin(file, notes)
        return recipe

    @property
    def notes(self) -> Sequence[str]:
        """What was worked out from the robot, for the user."""
        return self._origin.notes

    def overridden(self, section: str, values: dict[str, Any]) -> dict[str, Any]:
        """Return those of a section's values that an override gave, and not the file."""
        keys = [
            override.partition("=")[0].strip() + "."
            for override in (self._origin.file.overrides if self._origin.file else ())
        ]
        return {
            name: value
            for name, value in values.items()
            if any(key.startswith(own := f"{section}.{name}.") or own.startswith(key) for key in keys)
        }

    def locating_errors(self) -> AbstractContextManager[None]:
        """Give an error that shows only later, as against the robot, the line or the override of its key."""
        return self._origin.file.locating_errors() if self._origin.file else nullcontext()

    @property
    def learning(self) -> AlgorithmSettings:
        """The settings of the chosen algorithm."""
        settings: AlgorithmSettings = getattr(self, self.algorithm)
        return settings

    @property
    def bag_share(self) -> float:
        """The share of each update that comes from bags."""
        return self.from_bags.share if self.bags else 0.0

    @property
    def scores_bags(self) -> bool:
        """Whether the bags need rewards."""
        return self.bag_share > 0 and self.algorithm != "bc"

    @property
    def clones_first(self) -> bool:
        """Whether PPO starts from a clone of the bags."""
        return self.algorithm == "ppo" and bool(self.bags) and self.start is None

    def as_stored(self) -> dict[str, Any]:
        """Return every value that counts, defaults included, so that later defaults cannot change a stored run."""
        # pydantic's own JSON would turn an infinite option into None.
        stored: dict[str, Any] = json.loads(json.dumps(self.model_dump(exclude=self._unused, exclude_none=True)))
        return stored | {"version": VERSION}

    @property
    def _unused(self) -> set[str]:
        used = {self.algorithm, "bc" if self.clones_first else "", "from_bags" if self.bags else ""}
        return {*self._algorithms(), "from_bags"} - used

    @classmethod
    def _algorithms(cls) -> list[str]:
        return [name for name, field in cls.model_fields.items() if isinstance(field.default, AlgorithmSettings)]

    @field_validator("algorithm")
    @classmethod
    def _known_algorithm(cls, name: str) -> str:
        if name.lower() not in cls._algorithms():
            raise InputError(f"unknown algorithm '{name:.60}'. {did_you_mean(name, cls._algorithms())}")
        return name.lower()

    @model_validator(mode="before")
    @classmethod
    def _refuse_keys_of_a_section(cls, data: Any) -> Any:
        for key in data.keys() - cls.model_fields.keys() if isinstance(data, dict) else ():
            algorithm = data.get("algorithm") if data.get("algorithm") in cls._algorithms() else "ppo"
            for section in (algorithm, "network", "validation", "alarms", "from_bags"):
                if key in type(cls.model_fields[section].default).model_fields:
                    raise InputError(f"unknown key '{key}'. Did you mean '{section}.{key}'?", [key])
        return data

    @model_validator(mode="before")
    @classmethod
    def _let_warp_find_a_gpu(cls, data: Any) -> Any:
        is_open = isinstance(data, dict) and str(data.get("physics")).lower() == "warp" and not data.get("device")
        return data | {"device": "auto"} if is_open else data

    @model_validator(mode="after")
    def _check(self) -> "Recipe":
        if (self.environment is None) == (self.task is None):
            raise InputError("give either `environment`, a Gymnasium id, or `task`, a robot.", "environment")
        if self.task is not None and not (self.task.policy or self.start or self.teacher):
            raise wrong_value("task.policy", "is missing. Add it, or give a `start` whose contract to take.")
        if self.task is not None and (self.history != 1 or self.environment_options):
            key = "history" if self.history != 1 else "environment_options"
            raise InputError(
                "history and environment_options are for a Gymnasium id. Set a term's history_length.", key
            )
        if self.physics == "warp" and self.task is None:
            raise wrong_value("physics", "is for a robot `task`. Remove it.")
        if "thrust_rl_ros/" in (self.environment or "") and not split_reference(self.environment):
            raise InputError(
                "as a Gymnasium id, a robot would get a policy without joints. Give it as `task`.", "environment"
            )
        if self.ppo.mirror and self.task is None:
            raise wrong_value("ppo.mirror", "needs a robot `task`. Switch it off.")
        if self.algorithm == "dqn" and self.bag_share < 1 and self.dqn.warm_up > min(self.dqn.capacity, self.steps):
            raise InputError(
                "dqn.warm_up is larger than dqn.capacity or steps, so nothing would be learnt. Lower it.", "dqn.warm_up"
            )
        self._check_bags()
        self._check_teacher_and_memory()
        for section in sorted(self._unused & self.model_fields_set):
            raise InputError(
                f"the algorithm is {self.algorithm}, so the `{section}` section would do nothing. "
                f"Remove it, or add {section}=null to the command.",
                section,
            )
        return self

    def _check_teacher_and_memory(self) -> None:
        if self.algorithm == "distillation" and not self.teacher:
            raise InputError("distillation needs a teacher. Add teacher=FILE.", "algorithm")
        if self.teacher and self.algorithm != "distillation":
            raise InputError("only distillation has a teacher. Set `algorithm: distillation`.", "teacher")
        if self.teacher and (self.bags or self.start):
            raise InputError("a student learns from its teacher alone. Remove `bags` and `start`.", "teacher")
        if self.network.memory != "none" and (self.algorithm == "dqn" or self.bags):
            raise wrong_value("network.memory", "is for PPO and distillation in a simulator. Use a history instead.")
        if self.network.memory != "none" and self.ppo.held_out:
            raise wrong_value("ppo.held_out", "cannot split the sequences of a network with memory. Remove it.")

    def _check_bags(self) -> None:
        share = self.from_bags.share
        if not self.bags and self.algorithm == "bc":
            raise ValueError("cloning needs a recording. Add bags=PATH.")
        if not self.bags and "from_bags" in self.model_fields_set:
            raise ValueError("this recipe learns from bags. Add bags=PATH, or from_bags=null for the simulator alone.")
        if self.bags and self.task is None:
            raise InputError("bags are a robot's recordings, and a Gymnasium id has no robot. Give a `task`.", "bags")
        if _LARGEST_MIXED_SHARE < share < 1:
            raise wrong_value(
                "from_bags.share", f"is {share}. Give at most {_LARGEST_MIXED_SHARE}, or 1 for bags alone."
            )
        if self.algorithm == "bc" and share != 1:
            raise InputError("cloning learns from bags alone. Remove from_bags.share.", "from_bags.share")
        if self.bags and share == 0 and not self.clones_first:
            raise InputError(
                "with from_bags.share=0, the bags only serve PPO as its start. Raise it, or remove them.",
                "from_bags.share",
            )
