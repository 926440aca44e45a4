"""The algorithms, by the name that a recipe gives."""

from typing import NamedTuple

from thrust_rl_ros.learn.algorithms.base import Algorithm
from thrust_rl_ros.learn.algorithms.bc import BehaviourCloning
from thrust_rl_ros.learn.algorithms.distillation import Distillation
from thrust_rl_ros.learn.algorithms.dqn import Dqn
from thrust_rl_ros.learn.algorithms.offline_dqn import OfflineDqn
from thrust_rl_ros.learn.algorithms.offline_ppo import OfflinePpo
from thrust_rl_ros.learn.algorithms.ppo import Ppo
from thrust_rl_ros.learn.algorithms.recurrent_ppo import RecurrentPpo
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.utils.errors import InputError


class Variants(NamedTuple):
    """An algorithm's class for the simulator alone, that for a run with bags, and that for a network with memory."""

    online: type[Algorithm] | None = None
    offline: type[Algorithm] | None = None
    recurrent: type[Algorithm] | None = None


ALGORITHMS = {
    "ppo": Variants(Ppo, OfflinePpo, RecurrentPpo),
    "dqn": Variants(Dqn, OfflineDqn),
    "distillation": Variants(Distillation, recurrent=Distillation),
    "bc": Variants(offline=BehaviourCloning),
}


def algorithm_for(recipe: Recipe) -> type[Algorithm]:
    """Return the class that learns in a recipe's run."""
    online, offline, recurrent = ALGORITHMS[recipe.algorithm]
    algorithm = offline if recipe.bag_share else online if recipe.network.memory == "none" else recurrent
    if algorithm is None and recipe.network.memory != "none":
        raise InputError(f"{recipe.algorithm} cannot train a network with memory. Remove this.", "network.memory")
    if algorithm is None:
        problem = "cannot learn from bags. Remove them" if recipe.bag_share else "needs a recording. Add bags=PATH"
        raise InputError(f"{recipe.algorithm} {problem}.", "algorithm")
    return algorithm
