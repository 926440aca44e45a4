import re
import warnings

import gymnasium
import numpy as np
import pytest
import torch
import yaml
from gymnasium.utils.env_checker import check_env

from support import MODELS, ROVER
from support.training import BRIEF, CPU, factory_of, run_trainer, short
from thrust_rl_ros import Controller, RobotState, Term
from thrust_rl_ros.contract.terms.registry import TERMS
from thrust_rl_ros.learn.distributed import ProcessGroup
from thrust_rl_ros.learn.envs.host_env import HostEnv
from thrust_rl_ros.learn.models.base import Policy
from thrust_rl_ros.learn.models.mlp import Mlp
from thrust_rl_ros.learn.models.normaliser import Normaliser
from thrust_rl_ros.learn.models.onnx_export import export_policy
from thrust_rl_ros.learn.recipe import Network
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.learn.seeding import seeded
from thrust_rl_ros.messages.decode import JointSample
from thrust_rl_ros.sim.backends.base import PhysicsBackend
from thrust_rl_ros.sim.backends.mujoco_cpu import MujocoCpu
from thrust_rl_ros.sim.environment import RobotEnvironments
from thrust_rl_ros.sim.model import load_robot
from thrust_rl_ros.sim.robot import SimulatedRobot
from thrust_rl_ros.tasks import rewards
from thrust_rl_ros.utils.errors import InputError

pytest.importorskip("mujoco.batch")

QUADRUPED, CART = "quadruped_ppo", "cart_pole_robot_dqn"
EXACT = ["task.randomise=null", "task.start=null"]
RARER_WORDS = [
    "task.policy.observation.0={term: euler_angles, params: {indices: [1, 0]}, delay: 2}",
    "task.policy.observation.1={term: constant, params: {value: [0.5, 2]}}",
    "task.policy.action.low_pass=0.03",
]


def started(name, count, *overrides):
    environments = factory_of(name, *overrides).make(count)
    environments.reset(seed=0)
    return environments


def after(environments, actions):
    for action in actions:
        environments.step(np.broadcast_to(action, environments.action_space.shape))
    return environments.robots.read()


def changed(folder, model, *replacements):
    """Returns the override for a copy of a shipped model, with regular expressions replaced."""
    text = (MODELS / model).read_text()
    for pattern, replacement in replacements:
        text, count = re.subn(pattern, replacement, text, flags=re.DOTALL)
        assert count
    (folder / "my robot.xml").write_text(text)
    return f"task.robot={folder / 'my robot.xml'}"


@pytest.mark.parametrize("name", ["Quadruped", "CartPole"])
def test_a_task_is_registered_and_passes_gymnasiums_checker(name):
    identifier = f"thrust_rl_ros.envs:thrust_rl_ros/{name}-v0"
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        # Policies command beyond the joint range on purpose, so actions have no bounds.
        warnings.filterwarnings("ignore", ".*(Box action space|For Box action spaces)")
        check_env(gymnasium.make(identifier).unwrapped, skip_render_check=True)
    many = gymnasium.make_vec(identifier, 3, overrides=["task.episode_seconds=0.02"])
    many.reset(seed=0)
    frames, _, _, truncated, info = many.step(many.action_space.sample())
    assert frames in many.observation_space
    assert truncated.all()
    assert not np.array_equal(info["final_obs"], frames)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        (QUADRUPED, []),
        (QUADRUPED, ["task.policy.history={layout: frame_major, order: newest_first, fill: zeros}"]),
        (QUADRUPED, ["task.policy.action={mode: incremental_position, scale: 0.05, clip: [-1, 1]}"]),
        (QUADRUPED, ["task.policy.observation.0={term: linear_acceleration, ages: [4, 1]}"]),
        (QUADRUPED, RARER_WORDS),
        (QUADRUPED, ["task.policy.observation.0={term: height_scan, params: {resolution: 0.4}}", "task.terrain={}"]),
        (CART, []),
        ("arm_reach_ppo", []),
    ],
)
def test_the_trainer_and_the_controller_compute_the_same_observations(name, overrides, tmp_path):
    """Through resets, noise and new commands. The network is a random projection, which any difference would move."""
    factory = factory_of(name, "task.episode_seconds=0.3", "task.commands.seconds=0.1", *overrides)
    environments = HostEnv(factory, 3, CPU, seed=0)
    size = environments.observations.shape[1]
    perceptron = Mlp(factory.inputs, factory.actions.outputs, Network(hidden=[]), 0.5, seeded(0))
    policy = Policy(Normaliser(size, active=False), perceptron).requires_grad_(False)
    policy.normaliser.update(environments.observations, ProcessGroup(CPU))
    (tmp_path / "policy.onnx").write_bytes(export_policy(policy, factory))
    controllers, episodes = [Controller.load(tmp_path / "policy.onnx", "cpu") for _ in range(3)], 0
    for _ in range(50):
        robots, outputs = environments.vector, []
        for index, controller in enumerate(controllers):
            sensed = {field: values[index] for field, values in robots.sensed.items()}
            state = RobotState(extra={"height_scan": sensed.pop("height_scan", None)}, **sensed)
            outputs.append(controller.step(state, robots.command[index]).action)
            assert np.array_equal(controller._runner.frame, robots._frames[0].frame[index])
        assert np.array(outputs) == pytest.approx(policy(environments.observations)[0].numpy(), abs=1e-5)
        actions = torch.tensor(np.argmax(outputs, 1) if factory.actions.discrete else np.array(outputs))
        for episode in environments.step(actions).report.episodes:
            controllers[episode.environment].reset()
            episodes += 1
    assert episodes >= 9


class Drift(Term):
    """The sideways and the upward speed, summed up."""

    size = memory_size = 2
    needs = ("linear_velocity",)
    mirror_signs = (-1, 1)

    def compute(self, inputs, memory):
        memory += inputs["linear_velocity"][:, 1:]
        return memory


def test_a_new_term_and_a_new_reward_train_with_mirroring_and_reach_the_policy_file(tmp_path, monkeypatch):
    def sideways_speed(linear_velocity):
        return linear_velocity[:, 1] ** 2

    sideways_speed.__module__ = rewards.__name__
    monkeypatch.setattr(rewards, "sideways_speed", sideways_speed, raising=False)
    monkeypatch.setitem(TERMS, "drift", Drift)
    overrides = ["task.policy.observation.0={term: drift}", "task.rewards.sideways_speed=-1", "steps=96"]
    trainer = run_trainer(short(QUADRUPED, *overrides), tmp_path)
    assert trainer.factory.symmetry.observation.sign[:2].tolist() == [-1, 1]
    assert trainer.registry.values["reward_sideways_speed"] < 0
    assert Controller.load(trainer.folder.policy, "cpu").spec.observation[0].term == "drift"


def test_a_task_needs_only_the_backends_interface(monkeypatch):
    class Wrapped:
        to_device = PhysicsBackend.to_device

        def __init__(self, *arguments):
            physics = MujocoCpu(*arguments)
            vars(self).update({name: getattr(physics, name) for name in PhysicsBackend.__abstractmethods__})

    plain = started(QUADRUPED, 2, "task.randomise.push_seconds=0.1")
    monkeypatch.setattr("thrust_rl_ros.sim.environment.backend_class", lambda name: Wrapped)
    wrapped = RobotEnvironments(plain.task, 2, backend="wrapped")
    wrapped.reset(seed=1)
    assert wrapped.restore(*plain.snapshot())
    ours, theirs = (after(each, [0.3] * 10)["joint_position"] for each in (wrapped, plain))
    assert np.array_equal(ours, theirs)
    wrapped.close()


def test_the_batch_moves_and_senses_like_the_simulator_node(tmp_path):
    path = tmp_path / "off-centre imu.xml"
    path.write_text((MODELS / "quadruped.xml").read_text().replace('"imu"', '"imu" pos="0.2 0 0.1"'))
    environments = started(
        QUADRUPED, 1, *EXACT, f"task.robot={path}", "task.physics_dt=2e-3", "task.randomise.delay=0.03"
    )
    spec, robot = environments.task.spec, SimulatedRobot(load_robot(path), delay=0.03)
    names, none = tuple(spec.joint_names), np.zeros(0)
    robot._delay = 0.0
    robot.set_gains(JointSample(0, names, spec.kp, spec.kd, none))
    robot.command(JointSample(0, names, spec.default_position, none, none))
    robot._delay = 0.03
    actions = np.random.default_rng(0).normal(0, 1, (2, 12)).repeat(6, axis=0)
    for action in actions:
        robot.command(JointSample(0, names, spec.default_position + 0.25 * action, none, none))
        robot.advance(0.02)
    signals, body = after(environments, actions), robot.read_body()
    assert signals["joint_position"][0] == pytest.approx(robot.read_joints()[0], abs=0.01)
    assert np.abs(body.angular_velocity).max() > 0.5
    for name, tolerance in {"orientation": 0.005, "angular_velocity": 0.08, "linear_velocity": 0.02}.items():
        assert signals[name][0] == pytest.approx(getattr(body, name), abs=tolerance)


def test_a_standing_robot_has_its_feet_on_the_ground_and_a_collapsed_one_its_body():
    standing = after(started(QUADRUPED, 1, *EXACT, "task.policy.kp=60"), [0] * 50)
    assert (standing["foot_contact"].tolist(), standing["body_contact"].tolist()) == ([[1] * 4], [[0]])
    assert standing["foot_height"] == pytest.approx(np.zeros((1, 4)), abs=0.015)
    limp = started(QUADRUPED, 1, *EXACT, "task.terminations=null", "task.policy.kp=0")
    assert after(limp, [0] * 150)["body_contact"].tolist() == [[1]]


@pytest.mark.parametrize("delay", [0, 0.005, 0.02, 0.033])
def test_a_force_acts_for_the_time_since_it_arrived(delay):
    def speed(seconds):
        return after(started(CART, 1, *EXACT, f"task.randomise.delay={seconds}"), [4] * 3)["joint_velocity"][0, 0]

    assert speed(delay) / speed(0) == pytest.approx((0.06 - delay) / 0.06, rel=0.01)


@pytest.mark.parametrize(("setting", "factor"), [("mass=2", 0.5), ("motor_strength=0.6", 0.6)])
def test_mass_and_motor_strength_scale_the_acceleration(setting, factor):
    plain, changed = (after(started(CART, 1, *EXACT, *extra), [4]) for extra in ([], [f"task.randomise.{setting}"]))
    assert changed["joint_velocity"][0, 0] / plain["joint_velocity"][0, 0] == pytest.approx(factor, rel=0.01)


@pytest.mark.parametrize(
    "setting",
    [
        *("mass=[0.5, 2]", "payload=[0, 5]", "centre_of_mass=0.05", "friction=[0.05, 1]"),
        *("motor_strength=[0.5, 1]", "delay=[0, 0.05]", "push=1"),
    ],
)
def test_each_randomisation_makes_robots_differ_that_otherwise_do_not(setting):
    def spread(*extra):
        environments = started(QUADRUPED, 8, *EXACT, "task.randomise.push_seconds=0.1", *extra)
        return np.ptp(after(environments, [np.linspace(-1, 1, 12)] * 10)["joint_position"], axis=0).max()

    assert spread() == 0
    assert spread(f"task.randomise.{setting}") > 0.01


def test_noise_has_its_deviation_and_reaches_the_policy_but_not_the_reward():
    noise = "task.randomise.noise={joint_position: 0.1, angular_velocity: 0.5, orientation: 0.2}"
    environments = started(QUADRUPED, 300, *EXACT, "task.commands=null", noise)
    frames, rewards, *_ = environments.step(np.zeros((300, 12)))
    assert frames.std(axis=0)[[0, 3, 9, 21]] == pytest.approx([0.5 * 0.25, 0.2, 0.1, 0], rel=0.15, abs=1e-6)
    assert np.ptp(rewards) < 1e-12


def test_commands_fill_their_ranges_and_some_are_zero():
    command = started(QUADRUPED, 1000).command
    assert np.array([command.min(0), command.max(0)]).T.ravel() == pytest.approx(
        [-0.65, 1.15, -0.55, 0.55, -1.25, 1.25], abs=0.03
    )
    assert 0.08 < np.mean(~command.any(axis=1)) < 0.16


def test_a_simulation_that_blows_up_ends_only_its_own_episode(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log.
    environments = started(QUADRUPED, 2)
    environments.robots.batch.bind("qvel")[1] = 1e12
    frames, rewards, terminated, _, info = environments.step(np.zeros((2, 12)))
    assert terminated.tolist() == info["unstable"].tolist() == [False, True]
    assert np.isfinite([*frames.ravel(), *info["final_obs"].ravel(), *rewards]).all()
    assert not environments.step(np.zeros((2, 12)))[2].any()


@pytest.mark.parametrize("overrides", [[], RARER_WORDS])
def test_mirrored_actions_give_mirrored_observations(overrides):
    running_clock = "task.policy.observation.6.params.standing_below=0"
    factory = factory_of(QUADRUPED, *EXACT, "task.commands=null", running_clock, *overrides)
    environments, mirror = HostEnv(factory, 2, CPU, seed=0), factory.symmetry
    environments.vector.command[:] = [[0.5, 0.2, 0.3], [0.5, -0.2, -0.3]]
    for action in np.random.default_rng(0).normal(0, 1, (8, 12)):
        environments.step(torch.tensor(np.array([action, mirror.output(action)])))
    plain, mirrored = environments.observations.numpy()
    clock = slice(factory.inputs - 2, factory.inputs)
    mirrored[clock] *= -1  # The other pair of legs swings half a period later.
    assert np.abs(plain - mirrored).max() > 0.5
    assert mirror.observation(plain) == pytest.approx(mirrored, abs=1e-4)


@pytest.mark.usefixtures("no_pictures")
def test_mirroring_keeps_a_policy_symmetric(tmp_path):
    def asymmetry(mirror):
        settings = ["steps=3000", "network.normalise=false", "ppo.learning_rate=3e-3", f"ppo.mirror={mirror}"]
        run = run_trainer(short(QUADRUPED, *settings), tmp_path / str(mirror)).run
        symmetry, seen = factory_of(QUADRUPED).symmetry, run.environments.observations.numpy()
        plain, mirrored = (
            run.learner.policy(torch.tensor(x).float())[0].detach().numpy() for x in (seen, symmetry.observation(seen))
        )
        return np.abs(symmetry.output(plain) - mirrored).mean() / np.abs(plain).mean()

    assert asymmetry(True) < 0.6 * asymmetry(False)


def test_a_lopsided_robot_is_refused_for_mirroring(tmp_path):
    lopsided = changed(tmp_path, "quadruped.xml", ('pos="0.19 0.05 0"', 'pos="0.25 0.05 0"'))
    with pytest.raises(InputError, match="'front_left_hip' has no counterpart"):
        factory_of(QUADRUPED, lopsided)


@pytest.mark.parametrize("height", [0, 2])
def test_without_a_keyframe_a_robot_starts_on_the_ground_in_its_default_position(height, tmp_path):
    robot = changed(tmp_path, "quadruped.xml", ("<keyframe>.*</keyframe>", ""), ("0 0 0.315", f"0 0 {height}"))
    pose = [0, 0.8, -1.6] * 4
    signals = started(QUADRUPED, 1, *EXACT, robot, f"task.policy.default_position={pose}").robots.read()
    assert signals["joint_position"].tolist() == [pose]
    assert signals["base_height"][0] == pytest.approx([0.42 * np.cos(0.8) + 0.022])


@pytest.mark.parametrize(
    "replacement",
    [
        (
            '<motor ctrlrange="-24 24"/>',
            '<general ctrlrange="-24 24" dyntype="filter" actlimited="true" actrange="-1 1"/>',
        ),
        ('<motor ctrlrange="-24 24"/>', '<motor ctrlrange="-12 12" gear="2"/>'),
        (
            'armature="0.01" damping="0.05"/>(.*?)<motor [^>]*>',
            r'/>\1<motor ctrlrange="-12 12" gear="2" armature="0.0025" damping="0.0125"/>',
        ),
        ("<option ", '<option actuatorgroupdisable="0" '),
        ('"implicitfast"/>', '"Euler"><flag actuation="disable" sensor="disable" sleep="enable"/></option>'),
    ],
)
def test_a_model_that_says_the_same_in_other_words_moves_the_same(replacement, tmp_path):
    more = [("<motor name", "<general name")] if "general" in replacement[1] else []
    actions = [np.linspace(-1, 1, 12)] * 10
    plain = after(started(QUADRUPED, 1, *EXACT), actions)
    other = after(started(QUADRUPED, 1, *EXACT, changed(tmp_path, "quadruped.xml", replacement, *more)), actions)
    for name, values in plain.items():
        assert other[name] == pytest.approx(values, abs=1e-6)


def test_an_actuators_delay_acts_once_as_a_measured_one_does(tmp_path):
    motor = '<motor ctrlrange="-24 24"/>', '<motor ctrlrange="-24 24" delay="0.1" nsample="30"/>'
    numeric = "<worldbody>", '<custom><numeric name="thrust_rl_ros/delay" data="0.1"/></custom><worldbody>'
    own, measured, plain = (
        after(started(QUADRUPED, 1, *EXACT, changed(tmp_path, "quadruped.xml", *changes)), [np.ones(12)] * 10)
        for changes in ([motor], [numeric], [])
    )
    assert own["joint_position"] == pytest.approx(measured["joint_position"], abs=1e-6)
    assert own["joint_position"] != pytest.approx(plain["joint_position"], abs=0.01)


def test_the_torque_limit_is_the_least_of_motor_joint_and_contract_times_the_strength(tmp_path):
    def speed(*overrides):
        return after(started(CART, 1, *EXACT, *overrides), [4])["joint_velocity"][0, 0]

    weak_joint = changed(tmp_path, "cart_pole.xml", ('type="slide"', 'type="slide" actuatorfrcrange="-2 2"'))
    assert speed("task.policy.limits.torque=3") / speed() == pytest.approx(0.3, rel=0.01)
    assert speed(weak_joint, "task.randomise.motor_strength=2") / speed() == pytest.approx(0.4, rel=0.01)


def test_feet_may_be_bodies_and_one_gain_means_the_joints_with_a_motor():
    calves = [f"{end}_{side}_calf" for end in ("front", "rear") for side in ("left", "right")]
    signals = after(started(QUADRUPED, 1, *EXACT, f"task.feet={calves}"), [0] * 5)
    assert (signals["foot_contact"].tolist(), signals["body_contact"].tolist()) == ([[1] * 4], [[0]])
    assert factory_of(CART, "task.policy.kd=2").tables.spec.kd.tolist() == [2, 0]


def test_the_critic_sees_the_action_and_the_one_before():
    environments = started(CART, 1, "task.privileged=[action, last_action]")
    environments.step([0])
    assert environments.step([4])[4]["privileged"].tolist() == [[1, -1]]


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize("table", [None, [[1, 1, 1, 1], [1, -1, 1, -1], [-1, 1, -1, 1], [0, 0, 0, 0]]])
def test_a_users_robot_learns_from_a_recipe_alone(table, tmp_path):
    action = {"mode": "velocity", "scale": 5, "table": table}
    observation = [{"term": "command"}, {"term": "joint_velocity"}]
    task = {
        "robot": str(ROVER),
        "episode_seconds": 2,
        "policy": {"control_dt": 0.05, "kp": 0, "kd": 1, "observation": observation, "action": action},
        "commands": {"forward": 0.5, "standing_share": 0, "zero_share": 0},
        "rewards": {"track_linear_velocity": {"weight": 1, "width": 0.3}},
    }
    ppo = {"rollout_steps": 20, "learning_rate": 0.01, "discount": 0.8, "mirror": True}
    (tmp_path / "rover.yaml").write_text(yaml.dump({"algorithm": "ppo", "steps": 4000, "task": task, "ppo": ppo}))
    trainer = run_trainer(load_recipe(tmp_path / "rover.yaml", BRIEF), tmp_path / "run")
    assert trainer.run.progress.test_return > 1  # Standing earns 0.12.
    assert Controller.load(trainer.folder.policy, "cpu").spec.command_limits == [(0, 0.5), (0, 0), (0, 0)]
