"""A recipe's rewards and terminations, compiled against a contract."""

import inspect
from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, get_type_hints

import numpy as np
from pydantic import BeforeValidator, Field, create_model

from thrust_rl_ros.contract.short_forms import matching
from thrust_rl_ros.contract.signals import Signals, has_value_per, measured_inputs
from thrust_rl_ros.contract.spec import Name, PolicySpec, as_list
from thrust_rl_ros.tasks import rewards, terminations
from thrust_rl_ros.tasks.signals import DerivedSignals
from thrust_rl_ros.tasks.spec import TaskSpec
from thrust_rl_ros.utils.errors import InputError, error_context, one_line
from thrust_rl_ros.utils.plugins import installed, load_plugin
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.user_code import load_reference, split_reference
from thrust_rl_ros.utils.validation import Section, fits_a_topic, validate

_MODULES = {"rewards": rewards, "terminations": terminations}


class _Settings(Section):
    term: str | None = Field(default=None, min_length=1, max_length=4096)
    joints: Annotated[list[Name], BeforeValidator(as_list), Field(min_length=1)] | None = None


class _WeightedSettings(_Settings):
    weight: float


@dataclass(frozen=True)
class _Rule:
    """A reward or a termination, with its settings."""

    place: str
    function: Callable[..., Array]
    needs: list[str]
    joints: list[int] | None
    weight: float
    file: Path | None

    def __call__(self, signals: Signals) -> Array:
        if self.joints is None:
            return self.function(*[signals[name] for name in self.needs])
        return self.function(
            *[signals[name][:, self.joints] if has_value_per(name, "joints") else signals[name] for name in self.needs]
        )


@dataclass(frozen=True)
class Score:
    """One step of many robots. `terms` has a row for each reward, weighted, for each second."""

    reward: Array
    terminated: Array
    terms: Array


class RewardManager:
    """A task's rewards and terminations, computed from signals wherever those come from.

    `needs` tells what reads each measured signal, and `files` are those of the user's own functions.
    """

    def __init__(self, task: TaskSpec, spec: PolicySpec, observed: Collection[str] = ()) -> None:
        """`observed` are further signals, which an observation reads."""
        self.reward_names = list(task.rewards)
        self._rewards = [_compile("rewards", *entry, spec) for entry in task.rewards.items()]
        self._terminations = [_compile("terminations", *entry, spec) for entry in task.terminations.items()]
        self._dt, self._floor = spec.control_dt, task.floor_rewards
        rules = (*self._rewards, *self._terminations)
        self.chosen_joints = {rule.place: rule.joints for rule in rules if rule.joints}
        readers = [(rule.place, rule.needs) for rule in rules]
        readers += [("privileged", task.privileged), ("policy.observation", list(observed))]
        self.files = sorted({rule.file for rule in rules if rule.file})
        self.needs: dict[str, str] = {}
        for place, needs in readers:
            with error_context(place):
                self.needs = {source: place for name in needs for source in measured_inputs(name)} | self.needs
        self.derive = DerivedSignals({name for _, needs in readers for name in needs}, task, spec)

    def require(self, available: Collection[str], source: str) -> None:
        """Refuse a source that lacks a needed signal."""
        for name, reader in self.needs.items():
            if name not in available:
                raise InputError(
                    f"{reader} needs the signal '{name}', which {source} lacks. It has {', '.join(available)}. "
                    "Remove it, or supply the signal."
                )

    def __call__(self, signals: Signals) -> Score:
        """Score signals that have been through `derive`."""
        terms = np.empty((len(self._rewards), len(signals["step"])), like=signals["step"])
        terminated = np.zeros(terms.shape[1], dtype=bool, like=terms)
        try:
            for row, rule in zip(terms, self._rewards, strict=True):
                np.multiply(rule(signals), rule.weight, out=row)
            for rule in self._terminations:
                terminated |= rule(signals)
        except Exception as error:  # It may be a user's function.
            raise InputError(f"{rule.place} failed: {one_line(error)}. It must give one value a robot.") from error
        reward = terms.sum(axis=0) * self._dt
        return Score(np.maximum(reward, 0.0) if self._floor else reward, terminated, terms)


def functions_in(module: ModuleType) -> dict[str, Callable[..., Array]]:
    """Return the rewards or terminations that a module defines."""
    return {
        name: value
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__ and not name.startswith("_")
    }


def follows_the_gait(label: str, given: Any) -> bool:
    """Return whether an entry of `rewards` is a built-in one that needs the policy's clock."""
    function = functions_in(rewards).get(str((isinstance(given, dict) and given.get("term")) or label))
    return function is not None and "swing" in inspect.signature(function).parameters


def _compile(kind: str, label: str, given: Any, spec: PolicySpec) -> _Rule:
    with error_context(f"{kind}.{label}"):
        if not fits_a_topic(label):
            raise InputError("this name cannot be part of a topic's. Use words joined by single underscores.")
        if not isinstance(given, dict):
            if kind == "terminations" and given is not None and given is not True:
                raise InputError(f"give 'key: value' pairs, not {given!r:.60}. To switch it off, remove it.")
            given = {"weight": given} if kind == "rewards" else {}
        name = str(given.get("term") or label)
        reference = split_reference(name)
        with error_context("term") if given.get("term") else nullcontext():
            function = load_reference(*reference) if reference else _find(kind, name)
        parameters, types = inspect.signature(function).parameters.values(), get_type_hints(function, None, None, True)
        keywords: dict[str, Any] = {
            each.name: (types.get(each.name, Any), ... if each.default is each.empty else each.default)
            for each in parameters
            if each.kind is each.KEYWORD_ONLY
        }
        base = _WeightedSettings if kind == "rewards" else _Settings
        settings = validate(create_model("Settings", __base__=base, **keywords), given)
        needs = [each.name for each in parameters if each.name not in keywords]
        if settings.joints and not any(has_value_per(name, "joints") for name in needs):
            raise InputError("it reads no joint, so `joints` would do nothing. Remove that.")
        with error_context("joints"):
            chosen = [name for pattern in settings.joints or () for name in matching(pattern, spec.joint_names)]
        joints = spec.joint_indices(list(dict.fromkeys(chosen))) or None
    bound = partial(function, **{name: getattr(settings, name) for name in keywords})
    return _Rule(
        f"{kind}.{label}", bound, needs, joints, getattr(settings, "weight", 1.0), reference[0] if reference else None
    )


def _find(kind: str, name: str) -> Callable[..., Array]:
    built_in = functions_in(_MODULES[kind])
    if name in built_in and name not in installed(kind):  # A user's own name keeps its meaning.
        return built_in[name]
    function: Callable[..., Array] = load_plugin(kind, name, built_in, "name it as `term: FILE.py:FUNCTION`")
    return function
