"""A mass on a rail, which is paid for staying in the middle: small enough to record and learn in a second."""

import torch

from support.training import last_of_each
from thrust_rl_ros import Controller, RobotState
from thrust_rl_ros.learn.distributed import join_process_group
from thrust_rl_ros.learn.envs.factory import make_env_factory
from thrust_rl_ros.learn.models.base import Policy
from thrust_rl_ros.learn.models.mlp import Mlp
from thrust_rl_ros.learn.models.normaliser import Normaliser
from thrust_rl_ros.learn.models.onnx_export import export_policy
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.sim.record import record_simulated_run

TABLE = "task.policy.action.table=[[-1],[0],[1]]"
DQN = [TABLE, "algorithm=dqn", "ppo=null", "dqn={rollout_steps: 16, updates: 16, batch_size: 64, discount: 0.8}"]
DQN += ["dqn.learning_rate=1e-2", "dqn.target_period=8", "dqn.warm_up=100"]
CLONING = ["algorithm=bc", "ppo=null", "bc={rollout_steps: 32, batch_size: 64, learning_rate: 1e-2}"]

_ROBOT = """<mujoco><option timestep="0.005"/><worldbody><body pos="0 0 1">
<joint name="rail" type="slide" axis="1 0 0"/><geom size="0.05" mass="0.1"/>
</body></worldbody><actuator><motor joint="rail"/></actuator></mujoco>"""
_RECIPE = """
algorithm: ppo
steps: 4096
network: {hidden: [16]}
ppo: {rollout_steps: 32, batch_size: 128, epochs: 4, discount: 0.8, learning_rate: 1e-2, initial_std: 0.5}
validation: {times: 2, episodes: 4, test_episodes: 8}
task:
  robot: slider.xml
  episode_seconds: 1
  policy:
    control_dt: 0.02
    kp: 100
    kd: 4
    observation: [{term: joint_position, history_length: 2}, {term: joint_velocity}]
    action: {scale: 0.25}
  rewards: {hold_pose: {weight: 10, width: 0.3}}
  start: {joint_position: 0.05}
"""


class Slider:
    def __init__(self, folder):
        self.folder, self.robot, self.recipe_file = folder, folder / "slider.xml", folder / "slider.yaml"
        self.robot.write_text(_ROBOT)
        self.recipe_file.write_text(_RECIPE)

    def recipe(self, *overrides):
        return load_recipe(self.recipe_file, last_of_each(overrides))

    def policy(self, name, outputs, *overrides):
        """Writes one that gives about these outputs, whatever it sees."""
        recipe = self.recipe(*overrides)
        factory = make_env_factory(recipe)
        network = Mlp(factory.inputs, len(outputs), recipe.network, 0.01, torch.Generator().manual_seed(0))
        network.biases[-1].data = torch.tensor(outputs)
        policy = Policy(Normaliser(factory.inputs), network)
        with join_process_group("cpu") as group:
            policy.normaliser.update(torch.tensor([[-0.1, -0.1, -2], [0.3, 0.3, 2]]), group)
        (path := self.folder / f"{name}.onnx").write_bytes(export_policy(policy, factory))
        return path

    def record(self, name, policy, exploration, seconds=30):
        bag = self.folder / f"{name}.mcap"
        record_simulated_run(policy, self.robot, bag, seconds, exploration=exploration, longest_try=3)
        return bag


def target_of(policy, position=0.0):
    """Returns where a policy file sends a mass that rests there."""
    state = RobotState(joint_position=[position], joint_velocity=[0.0])
    return float(Controller.load(policy, "cpu").step(state, (0, 0, 0)).position[0])
