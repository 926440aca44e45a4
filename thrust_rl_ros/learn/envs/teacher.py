"""The policy that a run distils, and what its student takes from it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from thrust_rl_ros.contract.network import CompiledPolicy
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.contract.short_forms import with_whole_terms
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.tasks.reward_manager import follows_the_gait
from thrust_rl_ros.tasks.spec import Commands
from thrust_rl_ros.utils.errors import InputError, error_context

# The student may differ in what it sees and in its safeguards. The rest decides what an action means.
_SEEING = ("observation", "history", "every_term")
_SAFEGUARDS = ("limits", "stand", "lie", "damping_kd")
_NOT_INHERITED = {"name", "network", "statistics", "origin", "command", "command_limits"}


@dataclass(frozen=True)
class Teacher:
    """A policy file's network and tables. `digest` changes with its weights."""

    network: onnx.ModelProto
    policy: CompiledPolicy
    digest: str


def read_teacher(recipe: Recipe) -> Teacher:
    """Read the recipe's teacher: a policy file, or a run's."""
    path = Path(str(recipe.teacher))
    with recipe.locating_errors(), error_context("teacher"):
        stored = read_policy(path / "policy.onnx" if path.is_dir() else path)
        policy = CompiledPolicy(stored.network, stored.spec)
        if bool(stored.spec.joint_names) != bool(recipe.task):
            needed = "`task`" if stored.spec.joint_names else "Gymnasium `environment`"
            raise InputError(f"this policy needs a recipe with its {needed}.")
        wanted = "pose" if recipe.task and recipe.task.commands.goal else "velocity"
        if stored.spec.command.kind != wanted:
            raise InputError(f"its command is a {stored.spec.command.kind}, and the task's a {wanted}. Choose another.")
    return Teacher(stored.network, policy, hashlib.sha256(stored.network.graph.SerializeToString()).hexdigest())


def with_teachers_contract(recipe: Recipe) -> Recipe:
    """Give a robot's student the teacher's contract with its own observation, and commands within the teacher's."""
    if recipe.teacher is None or recipe.task is None:
        return recipe
    tables, stated = read_teacher(recipe).policy.tables, recipe.task.policy
    overridden = recipe.overridden("task.policy", stated)
    with recipe.locating_errors(), error_context("task.policy"):
        for key in overridden.keys() - {*_SEEING, *_SAFEGUARDS}:
            raise InputError("a student acts as its teacher does, so this is the teacher's. Leave it out.", key)
        own = with_whole_terms({key: stated[key] for key in _SEEING if key in stated})
    policy = tables.spec.model_dump(mode="json", exclude=_NOT_INHERITED, exclude_none=True)
    if isinstance(own.get("observation"), list):
        policy |= {"history": {}, **own, "observation": [_on_clock(term, tables.spec) for term in own["observation"]]}
    else:
        sensed = [term for term in policy["observation"] if term["term"] != "extra" or term["params"].get("topic")]
        policy |= with_whole_terms(own | {"observation": [term | {"input": None} for term in sensed]})
    policy |= {key: value for key, value in overridden.items() if key in _SAFEGUARDS}
    commands = recipe.task.commands
    if not commands.goal:
        low, high = tables.command.limits
        spans = np.clip(commands.spans, low[:, None], high[:, None]).tolist()
        commands = Commands(**commands.model_dump() | dict(zip(("forward", "sideways", "turn"), spans, strict=True)))
    rewards = recipe.task.rewards
    if not any(_is_clock(term) for term in policy["observation"]):  # Rewards only score a student.
        rewards = {label: given for label, given in rewards.items() if not follows_the_gait(label, given)}
    task = recipe.task.model_copy(update={"policy": policy, "commands": commands, "rewards": rewards})
    return recipe.model_copy(update={"task": task})


def _is_clock(term: Any) -> bool:
    return isinstance(term, dict) and term.get("term") == "gait_phase"


def _on_clock(term: Any, teacher: PolicySpec) -> Any:
    """A student on another clock than its teacher's could not tell which foot is next."""
    clock = next((each for each in teacher.observation if each.term == "gait_phase"), None)
    return term | {"params": clock.params} if clock and _is_clock(term) else term
