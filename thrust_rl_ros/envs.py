"""Registers robot tasks with Gymnasium: `gymnasium.make("thrust_rl_ros.envs:thrust_rl_ros/Quadruped-v0")`.

Each id takes `recipe` and `overrides`, as `thrust-rl train` does.
"""

from collections.abc import Sequence

from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.utils.errors import InputError, error_context, explaining_missing_extras

with explaining_missing_extras():
    import gymnasium

    from thrust_rl_ros.sim.environment import RobotEnvironment, RobotEnvironments
    from thrust_rl_ros.sim.task import RobotTask

__all__: list[str] = []


def _task(recipe: str, overrides: Sequence[str]) -> RobotTask:
    loaded = load_recipe(recipe, overrides)
    with error_context(recipe):
        if loaded.task is None:
            raise InputError("it has no robot `task`. Choose a recipe that has.")
        return RobotTask(loaded.task, loaded.name)


class _One(RobotEnvironment):
    def __init__(self, recipe: str, overrides: Sequence[str] = (), render_mode: str | None = None) -> None:
        super().__init__(_task(recipe, overrides), render_mode)


class _Many(RobotEnvironments):
    def __init__(self, num_envs: int, recipe: str, overrides: Sequence[str] = (), threads: int = 0) -> None:
        super().__init__(_task(recipe, overrides), num_envs, threads)


for _name, _recipe in {"Quadruped": "quadruped_ppo", "CartPole": "cart_pole_robot_dqn", "Robot": None}.items():
    gymnasium.register(
        f"thrust_rl_ros/{_name}-v0",
        f"{__name__}:_One",
        vector_entry_point=f"{__name__}:_Many",
        kwargs={"recipe": _recipe} if _recipe else {},
    )
