"""The tables in docs/ and the files in config/ that follow from the code."""

import inspect
import json

from thrust_rl_ros import Stream
from thrust_rl_ros.learn.algorithms.registry import algorithm_for
from thrust_rl_ros.learn.envs.factory import make_env_factory
from thrust_rl_ros.learn.metrics.built_in import built_in_metrics
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.ros.parameters import allowed_values
from thrust_rl_ros.tasks.reward_manager import functions_in


def table(titles, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (titles, ["---"] * len(titles), *rows))


def default_of(field):
    return "required" if field.is_required() else f"`{json.dumps(field.default)}`"


def keys_of(model, without=(), title="key"):
    return table(
        (title, "default", "range", "meaning"),
        [
            (f"`{name}`", default_of(field), allowed_values(field), field.description)
            for name, field in model.model_fields.items()
            if field.description and name not in without
        ],
    )


def parameter_file(node, model):
    text = f"# The {node} node's parameters, at their defaults.\n/**:\n  ros__parameters:\n"
    for name, field in model.model_fields.items():
        takes = f" Range: {allowed}." if (allowed := allowed_values(field)) and field.annotation is not bool else ""
        text += f"    # {field.description}{takes}\n    {name}: {json.dumps(field.default)}\n"
    return text


def functions_of(module, title):
    rows = []
    for name, function in functions_in(module).items():
        parameters = inspect.signature(function).parameters.values()
        needs = [f"`{each.name}`" for each in parameters if each.kind is not each.KEYWORD_ONLY]
        settings = [
            f"`{each.name}`" + ("" if each.default is each.empty else f" ({each.default})")
            for each in parameters
            if each.kind is each.KEYWORD_ONLY
        ]
        rows.append((f"`{name}`", function.__doc__, ", ".join(needs), ", ".join(settings)))
    return table((title, "meaning", "needs", "settings"), rows)


def metrics():
    runs = {
        "PPO": ["cartpole_ppo", "ppo.held_out=0.1"],
        "DQN": ["cartpole_dqn"],
        "PPO with bags": ["quadruped_bags_ppo", "bags=walk", "start=old.onnx"],
        "DQN with bags": ["cart_pole_bags_dqn", "bags=walk"],
        "distillation": ["cartpole_ppo", "teacher=old.onnx"],
        "cloning": ["cart_pole_bags_dqn", "bags=walk", "algorithm=bc", "dqn=null"],
    }
    found, factory = {}, make_env_factory(load_recipe("cartpole_ppo"))
    for run, (name, *overrides) in runs.items():
        recipe = load_recipe(name, overrides)
        for metric in built_in_metrics(algorithm_for(recipe).metrics(recipe), factory):
            found.setdefault(metric.name, (metric, []))[1].append(run)
    rows = [
        (f"`{name}`", stream.value + f" ({own[0]})" * (len(own) < len(runs)), metric.description)
        for stream in (Stream.TRAINING_STEP, Stream.ENVIRONMENT_STEP, Stream.EPISODE_END)
        for name, (metric, own) in found.items()
        if metric.stream is stream
    ]
    return table(("name", "stream", "meaning"), rows)
