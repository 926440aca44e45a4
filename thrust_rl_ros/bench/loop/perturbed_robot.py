"""A simulated robot that plays the real one, and how well a policy walks on it."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from thrust_rl_ros.learn.envs.factory import make_env_factory
from thrust_rl_ros.learn.envs.vec_env import StepReport
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.learn.runner.evaluation import evaluate
from thrust_rl_ros.learn.runner.warm_start import read_start
from thrust_rl_ros.sim.model import NUMERICS, VERSION
from thrust_rl_ros.sim.robot import Noise
from thrust_rl_ros.utils.files import shipped, write_atomically

NOISE = Noise(joint_position=0.002, joint_velocity=0.1, orientation=0.005, angular_velocity=0.03, linear_velocity=0.05)
PHYSICS_DT = 0.005
_DELAY, _MOTOR_STRENGTH, _FRICTION = 0.015, 0.8, 0.2
# Calibration spreads a payload over the base, so it cannot model where this one sits.
_PAYLOAD = {"type": "box", "size": "0.06 0.04 0.02", "pos": "0.04 0.015 0.07", "mass": "3"}
_TIMESTEP = 1 / 600  # The delay and the sensors' period are both whole steps.
_SECONDS = 10
_SEED = 1_000_003


def write_stand_in(path: Path) -> None:
    """Write the shipped quadruped, made heavier, weaker, stiffer and slower to respond."""
    root = ElementTree.parse(shipped("models/quadruped.xml")).getroot()
    [option], [joint], [trunk] = (root.findall(place) for place in ("option", "default/joint", "worldbody/body"))
    option.set("timestep", repr(_TIMESTEP))
    joint.set("frictionloss", repr(_FRICTION))
    ElementTree.SubElement(trunk, "geom", _PAYLOAD)
    custom = ElementTree.SubElement(root, "custom")
    for name, value in zip(NUMERICS, (VERSION, _DELAY, _MOTOR_STRENGTH), strict=True):
        ElementTree.SubElement(custom, "numeric", name=name, data=repr(value))
    write_atomically(path, ElementTree.tostring(root))


def score(policy: Path, robot: Path, episodes: int, seed: int = 0) -> dict[str, float]:
    """Return the mean error of the planar velocity, and the falls. The seed decides the commands and the noise."""
    noise = {name: value for name, value in vars(NOISE).items() if name != "linear_velocity"}
    overrides = [f"start={policy}", f"task.robot={robot}", f"task.randomise={{noise: {noise}}}", "threads=1"]
    overrides += [
        f"task.episode_seconds={_SECONDS}",
        f"task.physics_dt={PHYSICS_DT}",
        "task.privileged=[linear_velocity,command]",
    ]
    recipe = load_recipe("quadruped_ppo", [*overrides, "ppo.mirror=false", "task.rewards={alive: 1}"])
    factory, errors = make_env_factory(recipe), []

    def on_step(step: StepReport) -> None:
        seen = step.info["privileged"][step.valid]
        errors.append(np.linalg.norm(seen[:, :2] - seen[:, 3:5], axis=1))

    ended = evaluate(read_start(recipe, factory, factory.inputs + 6).policy, factory, episodes, _SEED + seed, on_step)
    falls = sum(episode.terminated for episode in ended)
    return {"error": float(np.concatenate(errors).mean()), "falls": falls, "episodes": episodes}
