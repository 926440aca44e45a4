"""The policy that a run starts from: that of a checkpoint, or one of our policy files."""

import hashlib
import math
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor

from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.contract.spec import Limits, PolicySpec, Pose, bounds
from thrust_rl_ros.learn.envs.factory import EnvFactory
from thrust_rl_ros.learn.models.mlp import Mlp, Normaliser, Policy
from thrust_rl_ros.learn.models.onnx_export import compare_with_torch
from thrust_rl_ros.learn.recipe import Network, Recipe
from thrust_rl_ros.learn.recipe_file import recipe_from
from thrust_rl_ros.learn.runner.run_folder import RunFolder, first_difference, read_checkpoint
from thrust_rl_ros.utils.errors import InputError, error_context, listed, one_line
from thrust_rl_ros.utils.types import Array
from thrust_rl_ros.utils.validation import validate

# These decide what the network's inputs and outputs mean.
_MEANING = {"control_dt", "joint_names", "default_position", "kp", "kd", "observation", "history", "action", "motion"}
_CRITIC = ("critic.", "return_statistics.")
_ACTIVATIONS = ("Tanh", "Relu", "Elu")


@dataclass(frozen=True)
class WarmStart:
    """`rest` holds what else of a PPO learner carries over: its noise and, if it still fits, its critic."""

    policy: Policy
    spec: PolicySpec
    rest: dict[str, Tensor] = field(default_factory=dict)

    @property
    def digest(self) -> str:
        """It changes with the weights."""
        weights = (values.detach().cpu().numpy().tobytes() for values in self.policy.perceptron.parameters())
        return hashlib.sha256(b"".join(weights)).hexdigest()


def read_start(recipe: Recipe, problem: EnvFactory, observation_size: int) -> WarmStart:
    """Read a run's folder, a checkpoint or a policy file, and refuse one that does not fit the recipe."""
    path = Path(str(recipe.start))
    path = RunFolder(path).checkpoint if path.is_dir() else path
    network = Mlp(problem.inputs, problem.actions.outputs, recipe.network, 1.0, torch.Generator())
    policy = Policy(Normaliser(observation_size, recipe.network.normalise), network).requires_grad_(False)
    with error_context("start"):
        if path.suffix == ".pt" or (path.is_file() and zipfile.is_zipfile(path)):
            state = read_checkpoint(path)
            with error_context(path):
                try:
                    return _from_checkpoint(state, recipe, problem, policy)
                except (LookupError, RuntimeError, TypeError) as error:
                    raise InputError(f"it does not fit: {one_line(error)}. Use that run's recipe.") from None
        stored = read_policy(path)
        with error_context(path):
            _require_same_meaning(problem.tables.spec, stored.spec)
            _fill_from_graph(policy, stored.network.graph, recipe.network)
            if statistics := stored.spec.statistics:
                columns = problem.tables.history_index[None] % problem.tables.frame_size
                for bound, values in (
                    (policy.normaliser.low, statistics.low),
                    (policy.normaliser.high, statistics.high),
                ):
                    bound[: policy.inputs] = torch.tensor(values)[columns]
            try:
                compare_with_torch(stored.reference, policy, problem.under(stored.spec))
            except RuntimeError:
                raise _no_perceptron("as a perceptron, its weights do not give its reference actions") from None
        return WarmStart(policy, stored.spec)


def _from_checkpoint(state: dict[str, Any], recipe: Recipe, problem: EnvFactory, policy: Policy) -> WarmStart:
    theirs = recipe_from(state["recipe"])
    if state["progress"]["best_step"] is None:
        raise InputError("that run has no validated policy yet. Let it go on first.")
    if (theirs.environment, theirs.history) != (recipe.environment, recipe.history):
        raise InputError(
            f"it was trained on {theirs.environment or 'a robot'} with history={theirs.history}. Use the same."
        )
    spec = validate(PolicySpec, state["contract"])
    _require_same_meaning(problem.tables.spec, spec)
    _require_same_shape(recipe.network, theirs.network)
    best, networks = state["best"], state["learner"]["networks"]
    policy.perceptron.load_state_dict(_under(best, "perceptron."))
    is_alike = len(best["normaliser.mean"]) == len(policy.normaliser.mean)
    is_alike &= (theirs.task and theirs.task.privileged) == (recipe.task and recipe.task.privileged)
    for name in ("shift", "gain", "low", "high"):
        kept = slice(None if is_alike else policy.inputs)
        getattr(policy.normaliser, name)[kept] = best[f"normaliser.{name}"][kept]
    has_critic = is_alike and _valued(theirs) == _valued(recipe)
    rest = {name: values for name, values in networks.items() if has_critic and name.startswith(_CRITIC)}
    if "log_std" in networks:
        rest["log_std"] = networks["log_std"].clamp(max=math.log(recipe.ppo.initial_std))
    return WarmStart(policy, spec, rest)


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
        parts["observation"] = dict(enumerate(parts["observation"]))
        return parts | {name: np.round(parts[name], 5).tolist() for name in ("default_position", "kp", "kd")}

    if difference := first_difference(meaning(wanted), meaning(given)):
        raise InputError(
            f"it does not fit the recipe: its {difference}. Make task.policy the same, or start from another policy."
        )


def _require_same_shape(wanted: Network, given: Network) -> None:
    if wanted != given:
        hidden = ",".join(map(str, given.hidden))
        raise InputError(
            f"its network is not the recipe's. Add network.hidden=[{hidden}] network.activation={given.activation} "
            f"network.normalise={str(given.normalise).lower()}."
        )


def _fill_from_graph(policy: Policy, graph: onnx.GraphProto, wanted: Network) -> None:
    """Read a chain of scaling, then layers. The caller checks the result against the file's reference."""
    constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    operators = [node.op_type for node in graph.node]
    layers: list[tuple[Array, Array]] = []
    shift, gain, is_scaled = np.zeros(policy.inputs), np.ones(policy.inputs), False
    try:
        for node in graph.node:
            given = [constants[name] for name in node.input if name in constants]
            if node.op_type == "Gemm":
                is_transposed = any(each.name == "transB" and each.i for each in node.attribute)
                layers.append((given[0] if is_transposed else given[0].T, given[1]))
            elif not layers and node.op_type == "Sub":
                shift, is_scaled = shift + given[0].ravel() / gain, True
            elif not layers and node.op_type in ("Mul", "Div"):
                gain, is_scaled = gain * given[0].ravel() ** (1 if node.op_type == "Mul" else -1), True
    except (IndexError, ValueError):
        layers = []
    activations = [name.lower() for name in _ACTIVATIONS if name in operators] or [wanted.activation]
    if (
        not layers
        or len(activations) > 1
        or (layers[0][0].shape[1], len(layers[-1][0])) != (policy.inputs, len(policy.perceptron.biases[-1]))
    ):
        raise _no_perceptron(f"its graph has {listed(list(dict.fromkeys(operators)), 12)}")
    shape = {"hidden": [len(weight) for weight, _ in layers[:-1]], "activation": activations[0], "normalise": is_scaled}
    _require_same_shape(wanted, validate(Network, shape))
    targets = [policy.normaliser.shift[: policy.inputs], policy.normaliser.gain[: policy.inputs]]
    targets += [values for layer in policy.perceptron.layers for values in layer]
    for target, values in zip(targets, [shift, gain, *(values for layer in layers for values in layer)], strict=True):
        if values.size != target.numel():
            raise _no_perceptron("its layers do not follow each other")
        target.copy_(torch.tensor(values).view_as(target))


def _no_perceptron(reason: str) -> InputError:
    return InputError(
        f"only a plain perceptron with tanh, relu or elu can be trained on, and {reason}. "
        "Record it, and clone it with algorithm=bc."
    )


_RANGES = ("command_limits", "limits.position")
_KEYS = ("command_limits", *(f"limits.{name}" for name in Limits.model_fields), "stand", "lie", "damping_kd")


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
        if key in _RANGES:
            ours, theirs = (each and np.stack(bounds(each, len(each), key), axis=1) for each in (ours, theirs))
        if theirs is None or _is_same(ours, theirs):
            continue
        if ((stated.get(section) or {}) if section else stated).get(name) is not None:
            changed.append(key)
            continue
        value = theirs if ours is None else _tighter(ours, theirs, key in _RANGES)
        if not _is_same(ours, value):
            (merged[section] if section else merged)[name] = value
            gave.append(key)
    return Safeguards(validate(PolicySpec, merged) if gave else new, gave, changed)


def _is_same(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, Pose):
        return all(_is_same(value, getattr(theirs, name)) for name, value in ours)
    return ours is not None and bool(np.allclose(ours, theirs))


def _tighter(ours: Any, theirs: Any, is_range: bool) -> Any:
    ours, theirs = np.broadcast_arrays(ours, theirs)
    # Ranges that do not meet leave the nearest end of the start's.
    return (np.clip(ours, theirs[:, :1], theirs[:, 1:]) if is_range else np.minimum(ours, theirs)).tolist()
