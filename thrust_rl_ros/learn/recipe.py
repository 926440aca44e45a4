"""A recipe: all that decides a training run. Every key is declared here once, with its meaning and range."""

import json
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from thrust_rl_ros.contract.spec import MAX_HISTORY
from thrust_rl_ros.contract.values import Name
from thrust_rl_ros.tasks.spec import TaskSpec
from thrust_rl_ros.validation import Section

VERSION = 1
_MANY = 10**7

Activation = Literal["tanh", "relu", "elu"]


class Network(Section):
    """The actor, the critic and the Q network are each a multilayer perceptron of this shape."""

    hidden: list[Annotated[int, Field(ge=1, le=8192)]] = Field(
        default=[64, 64], max_length=16, description="Layer widths."
    )
    activation: Activation = Field(default="tanh", description="tanh, relu or elu.")
    normalise: bool = Field(default=True, description="Scale observations by their running mean and deviation.")


class _Learning(Section):
    rollout_steps: int = Field(default=128, ge=1, le=_MANY, description="Steps of each environment between updates.")
    batch_size: int = Field(default=256, ge=1, le=_MANY, description="Samples in a minibatch.")
    learning_rate: float = Field(default=3e-4, gt=0, le=1, description="Adam's rate at the start.")
    discount: float = Field(default=0.99, ge=0, le=1, description="Gamma.")
    max_gradient_norm: float = Field(default=1.0, gt=0, description="Longer gradients are shortened to this.")


class PpoSettings(_Learning):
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


class DqnSettings(_Learning):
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


class Recipe(Section):
    """What to learn, and how."""

    version: int = Field(default=VERSION, ge=1, description="Of the recipe format.")
    name: Name = Field(default="policy", description="The policy's name; by default that of the recipe's file.")
    algorithm: Literal["ppo", "dqn"] = Field(description="ppo or dqn.")
    environment: Name | None = Field(default=None, description="A Gymnasium id. Give this or `task`.")
    environment_options: dict[str, Any] = Field(default={}, description="Keyword arguments for `gymnasium.make`.")
    history: int = Field(default=1, ge=1, le=MAX_HISTORY, description="Frames of a Gymnasium environment to stack.")
    steps: int = Field(ge=1, le=10**13, description="Environment steps in all, rounded up to whole rollouts.")
    num_envs: int = Field(default=8, ge=1, le=65_536, description="Environments in each process.")
    seed: int = Field(default=0, ge=0, lt=2**63, description="Decides every random choice.")
    device: Literal["cpu", "cuda", "auto"] = Field(
        default="cpu", description="Where the networks learn: cpu, cuda or auto."
    )
    threads: int = Field(default=1, ge=1, le=1024, description="For torch and for the physics, in each process.")
    metrics: list[Name] = Field(default=[], max_length=256, description="Installed metrics to add.")
    task: TaskSpec | None = None
    network: Network = Network()
    ppo: PpoSettings = PpoSettings()
    dqn: DqnSettings = DqnSettings()
    validation: Validation = Validation()
    alarms: Alarms = Alarms()

    @property
    def learning(self) -> PpoSettings | DqnSettings:
        """The settings of the chosen algorithm."""
        return self.ppo if self.algorithm == "ppo" else self.dqn

    def as_stored(self) -> dict[str, Any]:
        """Return every value that counts, defaults included, so that later defaults cannot change a stored run."""
        # pydantic's own JSON would turn an infinite option into None.
        stored: dict[str, Any] = json.loads(json.dumps(self.model_dump(exclude={self._unused}, exclude_none=True)))
        return stored

    @property
    def _unused(self) -> str:
        return "dqn" if self.algorithm == "ppo" else "ppo"

    @model_validator(mode="before")
    @classmethod
    def _refuse_keys_of_a_section(cls, data: Any) -> Any:
        for key in data.keys() - cls.model_fields.keys() if isinstance(data, dict) else ():
            for section in ("dqn" if data.get("algorithm") == "dqn" else "ppo", "network", "validation", "alarms"):
                if key in type(cls.model_fields[section].default).model_fields:
                    raise ValueError(f"unknown key '{key}'. Did you mean '{section}.{key}'?")
        return data

    @model_validator(mode="after")
    def _check(self) -> "Recipe":
        if (self.environment is None) == (self.task is None):
            raise ValueError("give either `environment`, a Gymnasium id, or `task`, a robot.")
        if self.task is not None and (self.history != 1 or self.environment_options):
            raise ValueError("history and environment_options are for a Gymnasium id. Set a term's history_length.")
        if "thrust_rl_ros/" in (self.environment or ""):
            raise ValueError("as a Gymnasium id, a robot would get a policy without joints. Give it as `task`.")
        if self.ppo.mirror and self.task is None:
            raise ValueError("ppo.mirror needs a robot `task`. Switch it off.")
        if self.algorithm == "dqn" and self.dqn.warm_up > min(self.dqn.capacity, self.steps):
            raise ValueError("dqn.warm_up is larger than dqn.capacity or steps, so nothing would be learnt. Lower it.")
        if self._unused in self.model_fields_set:
            raise ValueError(
                f"the algorithm is {self.algorithm}, so the `{self._unused}` section would do nothing. "
                f"Remove it, or add {self._unused}=null to the command."
            )
        return self
