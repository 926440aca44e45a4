"""The tables in docs/ that follow from the code."""

import inspect
import json

from thrust_rl_ros import Stream
from thrust_rl_ros.learn.metrics.built_in import built_in_metrics
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.tasks.scoring import functions_in


def table(titles, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (titles, ["---"] * len(titles), *rows))


def keys_of(model):
    return table(
        ("key", "default", "meaning"),
        [
            (f"`{name}`", "required" if field.is_required() else f"`{json.dumps(field.default)}`", field.description)
            for name, field in model.model_fields.items()
            if field.description
        ],
    )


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
    recipes = (load_recipe("cartpole_ppo", ["ppo.held_out=0.1"]), load_recipe("cartpole_dqn"))
    ppo, dqn = ({metric.name: metric for metric in built_in_metrics(recipe, [])} for recipe in recipes)
    rows = [
        (
            f"`{name}`",
            metric.stream.value + " (PPO)" * (name not in dqn) + " (DQN)" * (name not in ppo),
            metric.description,
        )
        for stream in (Stream.TRAINING_STEP, Stream.ENVIRONMENT_STEP, Stream.EPISODE_END)
        for name, metric in (ppo | dqn).items()
        if metric.stream is stream
    ]
    return table(("name", "stream", "meaning"), rows)
