import json
import math
import re
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support import MODELS
from support.environments import toy
from support.training import BRIEF
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.learn.envs.factory import make_env_factory
from thrust_rl_ros.learn.recipe_file import load_recipe, recipe_from, shipped_recipes
from thrust_rl_ros.utils.errors import InputError

PPO, DQN, QUADRUPED, CART = "cartpole_ppo", "cartpole_dqn", "quadruped_ppo", "cart_pole_robot_dqn"


@pytest.mark.parametrize("name", shipped_recipes())
def test_a_shipped_recipe_fits_its_environment_and_survives_being_stored(name):
    recipe = load_recipe(name, ["bags=walk.mcap"] * ("bags" in name))
    assert make_env_factory(recipe).tables.spec.name == name
    assert recipe_from(json.loads(json.dumps(recipe.as_stored()))).as_stored() == recipe.as_stored()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cartpole_pp"], "Did you mean 'cartpole_ppo'"),
        (["absent.yaml"], "absent.yaml: no such file"),
        ([PPO, "sead=1"], "unknown key 'sead'. Did you mean 'seed'"),
        ([PPO, "sead=null"], "no 'sead' to remove"),
        ([QUADRUPED, "task.terminations.collided=null"], "no 'collided' to remove"),
        ([QUADRUPED, "task.terminations.tilted=false"], "To switch it off, remove it"),
        ([PPO, "environment=Pendulum-v1", "environment_options.g=abc"], "its first step failed with TypeError"),
        ([PPO, "environment=thrust_rl_ros.envs:thrust_rl_ros/CartPole-v0"], "Give it as `task`"),
        ([DQN, "steps=500"], "warm_up is larger than dqn.capacity or steps"),
        ([QUADRUPED, "task.policy.default_position=0"], "'front_left_calf', 0, is outside its range"),
        ([QUADRUPED, "task.feet.0=head"], "'head' cannot collide"),
        ([QUADRUPED, "task.feet.0=trunk"], "body 'front_left_calf' stands on a geom that is no foot"),
        ([QUADRUPED, f"task.policy.kp={[50] + [25] * 11}"], "kp differs between left and right"),
        ([QUADRUPED, "task.policy.action.clip=[-1, 3]"], "clip or mode differs"),
        ([QUADRUPED, "task.policy.observation.3.clip=[-1, 5]"], "clip of term 'joint_position' differs"),
        ([QUADRUPED, "task.rewards.hips.joints=[front_left_hip]"], "joints in rewards.hips differs"),
        ([QUADRUPED, "task.commands.turn=[0.5, 1]"], "commands.turn differs"),
        ([PPO, "ppo.learning_rat=1"], "ppo.learning_rat: unknown key 'learning_rat'. Did you mean 'learning_rate'"),
        ([PPO, "learning_rate=1"], "Did you mean 'ppo.learning_rate'"),
        ([PPO, "steps=many"], "steps: Input should be a valid integer"),
        ([PPO, "steps=yes"], "steps: it is no switch"),
        ([PPO, "steps=0"], "steps: Input should be greater than or equal to 1"),
        ([PPO, "ppo.clip=.nan"], "ppo.clip: Input should be a finite number"),
        ([PPO, "ppo=3"], "ppo: give 'key: value' pairs"),
        ([PPO, "steps.x=3"], "'x' stands under a single value"),
        ([PPO, "seed"], "write it as key=value"),
        ([PPO, "seed="], "it has no value"),
        ([PPO, "seed=[1"], "not valid YAML"),
        ([PPO, "name=2026-01-01"], "put dates in quotes"),
        ([PPO, "version=3"], "version 3 is newer"),
        ([PPO, "dqn.n_step=3"], "`dqn` section would do nothing"),
        ([PPO, "ppo.mirror=true"], "needs a robot"),
        ([PPO, "metrics=[absent]"], "unknown metric 'absent'"),
        ([PPO, "environment=Cartpole-v1"], "Did you mean 'CartPole-v1'"),
        ([PPO, "environment=CartPole-v9"], "Gymnasium cannot make it.*v9"),
        ([PPO, "environment=absent:Thing-v0"], "No module named 'absent'"),
        ([PPO, "environment_options.colour=red"], "colour"),
        ([PPO, f"environment={toy('Switches')}"], "its actions are MultiBinary"),
        ([PPO, "num_envs=60000", "ppo.rollout_steps=1e7"], "needs over .* GB.*Lower num_envs"),
        ([DQN, "environment=Pendulum-v1"], "continuous, and DQN needs discrete"),
        ([DQN, "dqn.capacity=10"], "warm_up is larger than dqn.capacity"),
        ([CART, "task.policy.action.table=null"], "continuous, and DQN needs discrete"),
        ([CART, "environment=CartPole-v1"], "either `environment`"),
        ([CART, "task.robot=absent.xml"], "absent.xml: no such file"),
        ([CART, "task.rewards.tilt=-1"], "rewards.tilt needs the signal 'orientation', which a robot that is fixed"),
        ([CART, "task.policy.observation.0.term=angular_velocity"], "reads 'angular_velocity', which a robot"),
        ([CART, "task.policy.kd=[1, 1]"], "joint 'hinge' has no actuator"),
        ([CART, "task.policy.observation.7.scale=2"], "list of 3"),
        ([QUADRUPED, "task.rewards.aliv=1"], "unknown reward 'aliv'. Did you mean 'alive'"),
        ([QUADRUPED, "task.rewards.gait_height.heigth=1"], "Did you mean 'height'"),
        ([QUADRUPED, "task.rewards.gait_height.width=0"], "gait_height(: |.)width: Input should be greater"),
        ([QUADRUPED, "task.rewards.hips.joints=[front_left_hips]"], "Did you mean 'front_left_hip'"),
        ([QUADRUPED, "task.rewards.height_error=-1"], "height: this is missing"),
        ([QUADRUPED, "task.terminations.tilted=1"], "give 'key: value' pairs"),
        ([QUADRUPED, "task.feet.0=front_left_fot"], "Did you mean 'front_left_foot'"),
        ([QUADRUPED, "task.gait=null"], "a gait reward needs a clock"),
        ([QUADRUPED, "task.privileged=[base_heigt]"], "Did you mean 'base_height'"),
        ([QUADRUPED, "task.randomise.friction=[2, 1]"], "backwards"),
        ([QUADRUPED, "task.randomise.payload=-9"], "without mass"),
        ([QUADRUPED, "task.policy.kp=null"], "policy(: |.)kp: this is missing"),
        ([QUADRUPED, "task.policy.default_position=-0.7"], "default position differs between left and right"),
        ([QUADRUPED, "task.gait.offsets=[0, 0.25, 0.5, 0.75]"], "gait.offsets differs between left and right"),
    ],
)
def test_bad_input_gets_one_message_before_any_work(arguments, message, tmp_path, capfd):
    assert main(["train", *arguments, "--out", str(tmp_path / "run"), "--json"]) == 2
    output, errors = capfd.readouterr()
    assert re.search(f"^error: .*{message}", errors), errors
    assert (output, errors.count("\n"), list(tmp_path.iterdir())) == ("", 1, [])


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_refused(tmp_path, capfd):
    assert main(["train", PPO, "device=cuda", "--out", str(tmp_path / "run")]) == 2
    assert "device 'cuda' cannot be used" in capfd.readouterr().err


@pytest.mark.usefixtures("no_pictures")
def test_the_command_takes_overrides_on_both_sides_of_an_option_and_prints_one_object(tmp_path, capfd):
    assert main(["train", PPO, *BRIEF, "--out", str(tmp_path), "steps=1e3", "--json"]) == 0
    result = json.loads(capfd.readouterr().out)
    assert (result["steps"], result["policy"]) == (1024, str(tmp_path / "policy.onnx"))


def test_an_infinite_option_is_stored_and_no_time_limit_is_not_a_limit_of_nothing():
    recipe = load_recipe("pendulum_ppo", ["environment_options={g: .inf, max_episode_steps: -1}"])
    assert recipe.as_stored()["environment_options"]["g"] == math.inf
    assert (
        make_env_factory(load_recipe("pendulum_ppo", ["environment_options.max_episode_steps=-1"])).episode_steps
        == 10_000
    )


@pytest.mark.usefixtures("no_pictures")
def test_the_command_names_an_environment_that_hangs(tmp_path, capfd):
    slow = [f"environment={toy('Aim')}", "environment_options={seconds: 0.6, max_episode_steps: 1}", "num_envs=1"]
    brief = ["steps=1", "validation={episodes: 1, test_episodes: 1}", "ppo.rollout_steps=1", "alarms.stall_seconds=0.1"]
    assert main(["train", PPO, *slow, *brief, "--out", str(tmp_path)]) == 0
    assert "Progress: stall: no step is being made" in capfd.readouterr().err


def test_a_recipe_as_people_save_it(tmp_path):
    path = tmp_path / "my recipe.yml"
    text = (
        "\ufeffalgorithm: PPO\nenvironment: CartPole-v1\nsteps: 1e5\nvalidation:\nppo:\n  clip: 1\n  discount: 9e-1\n"
    )
    path.write_text(text, newline="\r\n")
    recipe = load_recipe(path, ["ppo.learning_rate=1e-3", "network.hidden=[8, 4]"])
    assert (recipe.name, recipe.steps, recipe.ppo.clip, recipe.ppo.discount) == ("my recipe", 100_000, 1, 0.9)
    assert (recipe.ppo.learning_rate, recipe.network.hidden, recipe.validation.times) == (1e-3, [8, 4], 20)


TYPED = "algorithm: dqn\nenvironment: CartPole-v1\n\nsteps: 1e5\nnetwork:\n  hidden:\n  - 8\n  - 4\ndqn:\n  n_step: 3\n"


@pytest.mark.parametrize(
    ("old", "new", "overrides", "message"),
    [
        ("n_step: 3", "n_step: 0", [], "line 10: dqn.n_step: Input should be greater"),
        ("n_step", "n_steps", ["seed=1"], "line 10: dqn.n_steps: unknown key"),
        ("- 4", "- four", [], "line 8: network.hidden.1: Input should be a valid integer"),
        ("1e5", "yes", [], "line 4: steps: it is no switch"),
        ("\n\n", "\nname: 2026-01-01\n", [], "line 3: name: use only numbers"),
        ("\n\n", "\nversion: 9\n", [], "line 3: version: version 9 is newer"),
        ("\n\n", "\nppo: {clip: 1}\n", [], "line 3: ppo: the algorithm is dqn"),
        ("steps: 1e5", "", [], "steps: this is missing"),
        ("", "", ["seed=2", "dqn.n_step=0"], "override 'dqn.n_step=0': dqn.n_step: Input"),
        (
            "",
            "",
            ["bags=a", " bags =b"],
            "override ' bags =b': bags is given twice. Give it once, and several values as",
        ),
        (
            "",
            "",
            ["dqn.n_step=2", "dqn={updates: 1}"],
            "override 'dqn={updates: 1}': it would undo the earlier dqn.n_step",
        ),
        ("", "", ["dqn={n_step: 0}"], "override 'dqn={n_step: 0}': dqn.n_step: Input"),
        ("- 4", "- 0", ["network.hidden.0=null"], "after override 'network.hidden.0=null': network.hidden.0: Input"),
    ],
)
def test_an_error_names_its_line_or_its_override(tmp_path, old, new, overrides, message):
    path = tmp_path / "typed.yaml"
    path.write_text(TYPED.replace(old, new))
    with pytest.raises(InputError) as error:
        load_recipe(path, overrides)
    assert str(error.value).startswith(f"{path}: {message}")


def test_an_error_that_only_the_robot_shows_names_its_line(tmp_path):
    lines = shipped_recipes()[QUADRUPED].read_text().replace("gait_height:", "gait_hight:").splitlines()
    number = next(number for number, line in enumerate(lines, 1) if "gait_hight" in line)
    (tmp_path / "typed.yaml").write_text("\n".join(lines))
    recipe = load_recipe(tmp_path / "typed.yaml")
    message = f"typed.yaml: line {number}: task.rewards.gait_hight: unknown reward"
    with pytest.raises(InputError, match=message), recipe.locating_errors():
        make_env_factory(recipe)


def test_choices_are_in_any_case_and_a_recipe_equals_its_values():
    recipe = load_recipe(PPO, ["device=CPU", "network.activation=ReLU"])
    assert (recipe.device, recipe.network.activation) == ("cpu", "relu")
    assert recipe == load_recipe(PPO, ["network.activation=relu", "device=cpu"])


def test_a_robot_is_found_beside_its_recipe_then_among_ours_and_an_override_from_the_working_folder(
    tmp_path, monkeypatch
):
    (tmp_path / "mine").mkdir()
    path = shutil.copy(shipped_recipes()[CART], tmp_path / "mine")
    monkeypatch.chdir(tmp_path)
    assert load_recipe(path).task.robot == "cart_pole.xml"
    shutil.copy(MODELS / "cart_pole.xml", tmp_path / "mine")
    assert load_recipe(path).task.robot == str(tmp_path / "mine" / "cart_pole.xml")
    assert load_recipe(path, ["task.robot=a: #1.xml"]).task.robot == str(tmp_path / "a: #1.xml")


KEYS = st.lists(
    st.sampled_from(["task", "dqn", "rewards", "robot", "seed", "network", "hidden", "0", "", "é"]), max_size=3
)


@given(KEYS.map(".".join), st.text("01.e-[]{}:,&*! nul", max_size=8))
def test_any_override_is_taken_or_refused_with_a_message(key, value):
    try:
        outcome = load_recipe(CART, [f"{key}={value}"]).algorithm
    except InputError as error:
        outcome = str(error)
    assert outcome == "dqn" or outcome.startswith(f"{CART}: ")


def test_an_override_finds_a_term_by_its_name_and_the_weight_of_a_bare_reward():
    changes = ["task.policy.observation.gait_phase=null", "task.policy.observation.command.scale=2"]
    task = load_recipe("quadruped_ppo", [*changes, "task.rewards.tilt.weight=-2"]).as_stored()["task"]
    terms = {term["term"]: term for term in task["policy"]["observation"]}
    assert (len(terms), "gait_phase" in terms, terms["command"]["scale"]) == (6, False, 2)
    assert task["rewards"]["tilt"] == {"weight": -2}
