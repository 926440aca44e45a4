"""The policy that a run starts from: that of a checkpoint, or one of our policy files."""

import copy
import hashlib
import math
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from thrust_rl_ros.contract.limits import tighter
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.contract.spec import Limits, PolicySpec, Pose, bounds
from thrust_rl_ros.learn.envs.factory import EnvFactory, make_env_factory
from thrust_rl_ros.learn.models.base import Policy
from thrust_rl_ros.learn.models.factory import make_model
from thrust_rl_ros.learn.models.normaliser import Normaliser
from thrust_rl_ros.learn.models.onnx_export import compare_with_torch, export_policy
from thrust_rl_ros.learn.models.onnx_import import not_an_mlp, read_mlp
from thrust_rl_ros.learn.recipe import Network, Recipe
from thrust_rl_ros.learn.recipe_file import recipe_from
from thrust_rl_ros.learn.runner.run_folder import RunFolder, first_difference, read_checkpoint
from thrust_rl_ros.utils.errors import InputError, error_context, one_line
from thrust_rl_ros.utils.validation import validate

# These decide what the network's inputs and outputs mean.
_MEANING = {"control_dt", "joint_names", "default_position", "kp", "kd", "observation", "history", "action", "motion"}
_CRITIC = ("critic.", "return_statistics.")
_RANGES = ("command_limits", "limits.position")
_KEYS = ("command_limits", *(f"limits.{name}" for name in Limits.model_fields), "stand", "lie", "damping_kd")


@dataclass(frozen=True)
class WarmStart:
    """A trained policy to start from, with its contract.

    `others` holds what else of a PPO run carries over: its noise and, if it still fits, its critic.
    `file` is the same policy as a policy file.
    """

    policy: Policy
    spec: PolicySpec
    file: bytes
    others: dict[str, Tensor] = field(default_factory=dict)

    @property
    def digest(self) -> str:
        """It changes with the weights."""
        weights = (values.detach().cpu().numpy().tobytes() for values in self.policy.model.parameters())
        return hashlib.sha256(b"".join(weights)).hexdigest()


def with_start_defaults(recipe: Recipe) -> Recipe:
    """Take the network and the contract from the `start`. Only an override stays, so as to be refused if it differs."""
    if recipe.start is None:
        return recipe
    path = _file_of(recipe)
    with error_context("start"):
        if _is_checkpoint(path):
            state = read_checkpoint(path)
            with error_context(path):
                spec = validate(PolicySpec, state.get("contract"))
                shape = recipe_from(state.get("recipe", {})).network.model_dump()
        else:
            stored = read_policy(path)
            with error_context(path):
                spec, shape = stored.spec, read_mlp(stored.network.graph).shape | {"memory": "none"}
        stated = recipe.network.model_dump(exclude_unset=True)
        network = validate(Network, stated | shape | recipe.overridden("network", stated))
    recipe = recipe.model_copy(update={"network": network})
    if recipe.task is None or ("observation" in recipe.task.policy and _means_the_same(recipe, spec)):
        return recipe
    stated, meaning = recipe.task.policy, spec.model_dump(mode="json", include=_MEANING, exclude_none=True)
    for term in meaning["observation"]:
        term.pop("input", None)  # A perceptron has only one.
    # The limits and poses beside another observation are those of another policy.
    policy = meaning | (stated if "observation" not in stated else recipe.overridden("task.policy", stated))
    return recipe.model_copy(update={"task": recipe.task.model_copy(update={"policy": policy})})


def _means_the_same(recipe: Recipe, start: PolicySpec) -> bool:
    try:
        _require_same_meaning(make_env_factory(recipe).tables.spec, start)
    except InputError:
        return False
    return True


def read_start(recipe: Recipe, factory: EnvFactory, observation_size: int) -> WarmStart:
    """Read a run's folder, a checkpoint or a policy file, and refuse one that does not fit the recipe."""
    path = _file_of(recipe)
    network = make_model(factory.inputs, factory.actions.outputs, recipe.network, 1.0, torch.Generator())
    policy = Policy(Normaliser(observation_size, recipe.network.normalise), network).requires_grad_(False)
    with error_context("start"):
        if _is_checkpoint(path):
            state = read_checkpoint(path)
            with error_context(path):
                try:
                    return _from_checkpoint(state, recipe, factory, policy)
                except (LookupError, RuntimeError, TypeError) as error:
                    raise InputError(f"it does not fit: {one_line(error)}. Use that run's recipe.") from None
        stored = read_policy(path)
        with error_context(path):
            _require_same_meaning(factory.tables.spec, stored.spec)
            mlp = read_mlp(stored.network.graph)
            if mlp.sizes != (factory.inputs, factory.actions.outputs):
                raise not_an_mlp("its layers do not lead from the observation to the action")
            _require_same_shape(recipe.network, validate(Network, recipe.network.model_dump() | mlp.shape))
            mlp.copy_to(policy)
            if statistics := stored.spec.statistics:
                columns = factory.tables.history_index[None] % factory.tables.frame_size
                for bound, values in (
                    (policy.normaliser.low, statistics.low),
                    (policy.normaliser.high, statistics.high),
                ):
                    bound[: policy.inputs] = torch.tensor(values)[columns]
            try:
                compare_with_torch(stored.reference, policy, factory.under(stored.spec))
            except RuntimeError:
                raise not_an_mlp("as a perceptron, its weights do not give its reference actions") from None
        return WarmStart(policy, stored.spec, path.read_bytes())


def _file_of(recipe: Recipe) -> Path:
    path = Path(str(recipe.start))
    return RunFolder(path).checkpoint if path.is_dir() else path


def _is_checkpoint(path: Path) -> bool:
    return path.suffix == ".pt" or (path.is_file() and zipfile.is_zipfile(path))


def _from_checkpoint(state: dict[str, Any], recipe: Recipe, factory: EnvFactory, policy: Policy) -> WarmStart:
    theirs = recipe_from(state["recipe"])
    if state["progress"]["best_step"] is None:
        raise InputError("that run has no validated policy yet. Let it go on first.")
    if (theirs.environment, theirs.history) != (recipe.environment, recipe.history):
        raise InputError(
            f"it was trained on {theirs.environment or 'a robot'} with history={theirs.history}. Use the same."
        )
    spec = validate(PolicySpec, state["contract"])
    _require_same_meaning(factory.tables.spec, spec)
    _require_same_shape(recipe.network, theirs.network)
    best, networks = state["best"], state["learner"]["networks"]
    policy.model.load_state_dict(_under(best, "perceptron."))
    is_alike = len(best["normaliser.mean"]) == len(policy.normaliser.mean)
    is_alike &= (theirs.task and theirs.task.privileged) == (recipe.task and recipe.task.privileged)
    for name in ("shift", "gain", "low", "high"):
        kept = slice(None if is_alike else policy.inputs)
        getattr(policy.normaliser, name)[kept] = best[f"normaliser.{name}"][kept]
    has_critic = is_alike and _valued(theirs) == _valued(recipe)
    others = {name: values for name, values in networks.items() if has_critic and name.startswith(_CRITIC)}
    if "log_std" in networks:
        others["log_std"] = networks["log_std"].clamp(max=math.log(recipe.ppo.initial_std))
    whole = Policy(Normaliser(len(best["normaliser.mean"]), recipe.network.normalise), copy.deepcopy(policy.model))
    whole.load_state_dict(best)
    return WarmStart(policy, spec, export_policy(whole, factory.under(spec)), others)


def _valued(recipe: Recipe) -> tuple[Any, ...]:
    """Return what decides the returns that a critic learns."""
    rewards = (recipe.task.rewards, recipe.task.floor_rewards) if recipe.task else recipe.environment_options
    return rewards, recipe.from_bags.reward_topic, recipe.ppo.discount, recipe.ppo.scale_rewards


def _under(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): values for name, values in state.items() if name.startswith(prefix)}


def _require_same_meaning(wanted: PolicySpec, given: PolicySpec) -> None:
    def meaning(spec: PolicySpec) -> dict[str, Any]:
        parts = spec.model_dump(mode="json", include=_MEANING)
        parts["action"]["joints"] = spec.action_joints
        parts["observation"] = {place: term | {"input": None} for place, term in enumerate(parts["observation"])}
        return parts | {name: np.round(parts[name], 5).tolist() for name in ("default_position", "kp", "kd")}

    if difference := first_difference(meaning(wanted), meaning(given)):
        raise InputError(
            f"it does not fit the recipe: its {difference}. Leave that override out, or start from another policy."
        )


def _require_same_shape(wanted: Network, given: Network) -> None:
    if difference := first_difference(wanted.model_dump(), given.model_dump()):
        raise InputError(f"its network is another: its {difference}. Leave out the overrides of `network`.")


class Safeguards(NamedTuple):
    """The contract to export, the keys that the start `gave` it, and those that the recipe `changed`."""

    spec: PolicySpec
    gave: list[str]
    changed: list[str]

    @property
    def warning(self) -> str:
        """What to check before the swap, or nothing."""
        keys = ", ".join(self.changed)
        return keys and f"The new policy has the recipe's {keys}, and not the start's. Check that before you swap."

    @property
    def notes(self) -> list[str]:
        """Both lists in words."""
        kept = self.gave and f"The new policy keeps the start's {', '.join(self.gave)}."
        return [note for note in (kept, self.warning) if note]


def keep_safeguards(new: PolicySpec, old: PolicySpec, stated: Mapping[str, Any]) -> Safeguards:
    """What the recipe has `stated` holds. Of a limit that it leaves to the model, the tighter is taken."""
    merged, gave, changed = new.model_dump(), [], []
    for key in _KEYS:
        section, _, name = key.rpartition(".")
        ours, theirs = (getattr(spec.limits if section else spec, name) for spec in (new, old))
        if theirs is None or _is_same(ours, theirs, key):
            continue
        if ((stated.get(section) or {}) if section else stated).get(name) is not None:
            changed.append(key)
            continue
        value = tighter(ours, theirs, key in _RANGES)
        if not _is_same(ours, value, key):
            (merged[section] if section else merged)[name] = value
            gave.append(key)
    return Safeguards(validate(PolicySpec, merged) if gave else new, gave, changed)


def _is_same(ours: Any, theirs: Any, key: str = "") -> bool:
    if key in _RANGES and ours is not None:
        ours, theirs = (np.stack(bounds(each, len(each), key), axis=1) for each in (ours, theirs))
    if isinstance(ours, Pose):
        return all(_is_same(value, getattr(theirs, name)) for name, value in ours)
    return ours is not None and bool(np.allclose(ours, theirs))
