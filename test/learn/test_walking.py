"""The recipes that are worked out from a robot, and the arm's."""

import re

import numpy as np
import pytest

from support import DOG, MODELS, ROVER
from support.training import BRIEF, run_trainer
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.learn.envs.factory import make_env_factory
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.workflows.check.run import check

pytest.importorskip("mujoco.batch")
pytestmark = pytest.mark.usefixtures("no_pictures")


def quadruped(folder, *replacements):
    text = (MODELS / "quadruped.xml").read_text()
    for pattern, replacement in replacements:
        text, count = re.subn(pattern, replacement, text, flags=re.DOTALL)
        assert count
    (folder / "my dog.xml").write_text(text)
    return folder / "my dog.xml"


def biped(folder):
    """Its legs are straight, and it has no keyframe. A third joint keeps each sole level."""
    legs = "".join(
        f"""<body pos="0 {y} -0.05"><joint name="{side}_spread" axis="1 0 0"/><joint name="{side}_hip"/>
        <geom fromto="0 0 0 0 0 -0.3"/><body pos="0 0 -0.3"><joint name="{side}_knee" range="0 2.5"/>
        <geom fromto="0 0 0 0 0 -0.25"/><body name="{side}_foot" pos="0 0 -0.3"><joint name="{side}_ankle"/>
        <geom type="box" size="0.1 0.04 0.02" pos="0 0 -0.02"/></body></body></body>"""
        for side, y in (("left", 0.1), ("right", -0.1))
    )
    (folder / "biped.xml").write_text(
        f"""<mujoco><compiler angle="radian"/><default><joint axis="0 1 0" range="-1.5 1.5" armature="0.02"
        actuatorfrcrange="-90 90"/><geom type="capsule" size="0.03"/></default><worldbody><body pos="0 0 1"><freejoint/>
        <geom type="sphere" size="0.1"/><body pos="0 0 0.2"><joint name="neck"/><geom type="sphere" size="0.06"/></body>
        {legs}</body></worldbody></mujoco>"""
    )
    return folder / "biped.xml"


def derived(robot, *overrides, name="walk"):
    return load_recipe(name, [f"task.robot={robot}", *overrides])


def test_the_shipped_quadruped_gets_about_what_its_tuned_recipe_has():
    ours, tuned = derived("quadruped.xml"), load_recipe("quadruped_ppo")
    assert (ours.task.feet, ours.task.gait, ours.ppo.mirror) == (tuned.task.feet, tuned.task.gait, True)
    assert ours.task.policy["kp"] == pytest.approx([25] * 12, rel=0.05)
    assert ours.task.policy["kd"] == pytest.approx([0.6] * 12, rel=0.05)
    assert ours.task.rewards["height_error"]["height"] == pytest.approx(0.29, abs=0.005)
    assert ours.task.policy["lie"]["position"] == tuned.task.policy["lie"]["position"]


@pytest.mark.parametrize(
    ("changes", "thigh"),
    [([], 0.77), ([('range="-2.75 -0.6"', 'range="0.6 2.75"')], -0.77), ([(r' name="\w+_foot"', "")], 0.77)],
    ids=["knees backward", "knees forward", "feet without names"],
)
def test_without_a_keyframe_the_knees_bend_as_their_range_allows_and_it_stands(changes, thigh, tmp_path):
    robot = quadruped(tmp_path, ("<keyframe>.*</keyframe>", ""), *changes)
    recipe = derived(robot, "task.randomise=null", "task.start=null")
    assert recipe.task.policy["default_position"] == pytest.approx([0, thigh, -2 * thigh] * 4, abs=0.02)
    robots = make_env_factory(recipe).make(1)
    robots.reset(seed=0)
    assert not any(robots.step(np.zeros((1, 12)))[2] for _ in range(50))
    signals = robots.robots.read()
    assert signals["foot_contact"].all()
    assert np.abs(signals["foot_height"]).max() < 0.01


def test_a_biped_bends_its_knees_keeps_its_soles_level_and_holds_what_is_no_leg(tmp_path):
    recipe = derived(biped(tmp_path), name="climb")
    policy = recipe.task.policy
    pose = dict(zip(policy["joint_names"], policy["default_position"], strict=True))
    assert pose["left_knee"] == pytest.approx(0.4, abs=0.02)
    assert pose["left_hip"] == pose["left_ankle"] == pose["right_hip"] == pytest.approx(-0.2, abs=0.02)
    assert (recipe.task.feet, recipe.task.gait.offsets) == (["left_foot", "right_foot"], [0, 0.5])
    assert "neck" not in policy["action"]["joints"]
    assert {"Held still: neck.", "Symmetry: left and right mirror each other."} <= set(recipe.notes)


def test_a_lopsided_robot_trains_without_mirroring_and_says_why(tmp_path):
    recipe = derived(quadruped(tmp_path, ('pos="0.19 0.05 0"', 'pos="0.19 0.08 0"')))
    assert not recipe.ppo.mirror
    assert "Symmetry: not used, because 'front_left_hip' has no counterpart" in " ".join(recipe.notes)


def test_the_command_prints_what_it_found_and_leaves_a_recipe_that_gives_the_same_policy(tmp_path, capsys):
    robot, brief = (
        DOG,
        ["steps=192", "num_envs=4", "task.episode_seconds=0.3"],
    )
    assert main(["train", "climb", *BRIEF, *brief, "--robot", str(robot), "--out", str(tmp_path / "first")]) == 0
    printed = capsys.readouterr().err
    assert all(
        f"{title}: " in printed for title in ("Feet", "Stance", "Height", "Gains", "Gait", "Symmetry", "Rewards")
    )
    again = run_trainer(load_recipe(tmp_path / "first/recipe.yaml"), tmp_path / "second")
    assert again.folder.policy.read_bytes() == (tmp_path / "first/policy.onnx").read_bytes()
    assert main(["compare", *[str(again.folder.policy)] * 2, "--robot", str(robot)]) == 2
    assert "it reads a height scan" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], "Give its model, as with --robot go2.urdf"),
        (["task.robot=arm.xml"], "the robot is fixed to the world, so it cannot walk"),
        ([f"task.robot={ROVER}"], "walking needs pairs of legs with two joints or more"),
        (
            ["task.robot=quadruped.xml", "task.rewards.tlit=-1"],
            "override 'task.rewards.tlit=-1': task.rewards.tlit: unknown",
        ),
    ],
)
def test_what_cannot_walk_is_refused(overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        make_env_factory(load_recipe("walk", overrides))


def test_the_arm_learns_to_reach_and_check_measures_the_same_site(tmp_path):
    brief = ["steps=150000", "validation={times: 1, episodes: 8, test_episodes: 32}", "ppo.learning_rate=3e-3"]
    trainer = run_trainer(load_recipe("arm_reach_ppo", brief), tmp_path)
    assert trainer.run.progress.test_error < 0.06  # Holding still leaves 0.18 m.
    result = check(trainer.folder.policy, MODELS / "arm.xml", seconds=2, plot=tmp_path / "check.png")
    assert np.mean([run.distance for run in result.runs]) < 0.07
