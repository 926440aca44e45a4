"""Ground that is not flat, and the signals that go with feet, servos and heights."""

import mujoco
import numpy as np
import pytest

from support import MODELS
from support.training import factory_of, run_trainer, short
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.sim.model import load_robot
from thrust_rl_ros.sim.terrain import Curriculum, with_step
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.workflows.check.conditions import Conditions, StepUp
from thrust_rl_ros.workflows.check.subject import load_subject
from thrust_rl_ros.workflows.check.trial import try_once

pytest.importorskip("mujoco.batch")

EXACT = ["task.randomise=null", "task.start=null"]
SCAN = ["task.rewards={alive: 1}"]
SCAN += ["task.policy.observation=[{term: height_scan, params: {size: [2, 1], resolution: 1, offset: 0.3}}]"]
STILL = np.zeros((1, 12))


def scene(folder, geoms, lift=0.0, assets=""):
    text = (MODELS / "quadruped.xml").read_text().replace('<body name="trunk"', f'{geoms}<body name="trunk"')
    text = text.replace("0 0 0.315", f"0 0 {0.315 + lift}").replace("</asset>", f"{assets}</asset>")
    (folder / "scene.xml").write_text(text)
    return folder / "scene.xml"


def started(*overrides, count=1):
    robots = factory_of("quadruped_ppo", *overrides).make(count)
    robots.reset(seed=0)
    return robots


def assert_rays_agree(robot, points, share=0.95):
    """Cells differ from a ray only at edges."""
    is_ground = (robot.model.body_weldid[robot.model.geom_bodyid] == 0).astype(np.uint8)
    robot.model.geom_group[:], down = 1 - is_ground, np.array([0.0, 0, -1])
    rays = [
        3
        - mujoco.mj_ray(
            robot.model, robot.at_rest, np.append(point, 3), down, np.eye(6, dtype=np.uint8)[0], 1, -1, None
        )
        for point in points
    ]
    assert np.mean(np.array(rays) > 0.02) > 0.1
    assert np.mean(np.abs(robot.ground.height(*points.T) - rays) < 0.015) > share


def test_the_ground_is_where_rays_find_it_on_every_kind_of_shape(tmp_path):
    shapes = [
        'type="box" size="0.5 0.8 0.2" pos="2 0 0" euler="0.2 0.1 0.6"',
        'type="cylinder" size="0.4 0.1" pos="-2 0 0.1"',
        'type="hfield" hfield="hill" pos="0 2 0" euler="0 0 0.5"',
    ]
    hill = '<hfield name="hill" nrow="2" ncol="3" size="1 0.6 0.3 0.1" elevation="0 1 2 1 2 3"/>'
    robot = load_robot(scene(tmp_path, "".join(f'<geom {shape} conaffinity="1"/>' for shape in shapes), assets=hill))
    assert_rays_agree(robot, np.random.default_rng(0).uniform([-3, -1], [3, 3], (2000, 2)), share=0.98)


def test_a_terrain_is_where_rays_find_it_and_grows_to_its_sizes():
    terrain = factory_of("quadruped_ppo", "task.terrain={levels: 2, step_height: 0.1, slope: 0.3}").task.terrain
    around = np.random.default_rng(0).uniform(-2.5, 2.5, (4000, 2))
    assert_rays_agree(terrain.robot, (terrain.centres[:, :, None] + around[:300]).reshape(-1, 2))
    tops = [[terrain.robot.ground.height(*(centre + around).T).max() for centre in kind] for kind in terrain.centres]
    ridge = 0.875 * np.tan([0.15, 0.3])
    assert np.array(tops) == pytest.approx(np.array([[0.15, 0.3], ridge, [0.04, 0.08]]), abs=0.01)
    assert not terrain.robot.ground.height(*terrain.centres.reshape(-1, 2).T).any()


def test_a_robot_on_a_platform_under_a_roof_earns_what_it_does_on_the_floor(tmp_path):
    boxes = "".join(f'<geom type="box" size="2 2 0.25" pos="0 0 {z}" conaffinity="1"/>' for z in (0.25, 2.5))
    totals = []
    for robot in (MODELS / "quadruped.xml", scene(tmp_path, boxes, lift=0.5)):
        robots = started(*EXACT, f"task.robot={robot}")
        totals.append(sum(robots.step(STILL)[4]["reward_terms"][0] for _ in range(25)))
    assert totals[1] == pytest.approx(totals[0], abs=0.2)
    assert totals[0].sum() > 100


def test_the_scan_runs_from_back_to_front_and_right_to_left_and_turns_with_the_robot(tmp_path):
    robot = scene(tmp_path, '<geom type="box" size="0.2 0.2 0.1" pos="1 0.5 0" conaffinity="1"/>')
    robots = started(*EXACT, *SCAN, f"task.robot={robot}")
    assert robots.reset()[0][0] == pytest.approx([0.015] * 5 + [-0.085], abs=1e-4)
    robots.robots.batch.bind("qpos")[0, 3:7] = 0, 0, 0, 1
    assert robots.robots.scan(robots.task.tables.scan.points)[0] == pytest.approx([0.215] + [0.315] * 5, abs=1e-4)
    mirror = factory_of("quadruped_ppo", *SCAN).symmetry.observation
    assert (mirror.source[:6].tolist(), mirror.sign[:6].tolist()) == ([3, 4, 5, 0, 1, 2], [1] * 6)


def test_robots_start_standing_in_the_easiest_tiles_and_for_a_validation_in_all():
    robots = started(*EXACT, "task.terrain={levels: 4}", count=32)
    levels = [robots.step(np.zeros((32, 12)))[4]["terrain_level"] for _ in range(60)][-1]
    assert (levels.max(), robots.robots.read()["foot_contact"].min()) == (0, 1)
    places = robots.robots.poses()[:, None, :2] - robots.task.terrain.centres[:, 0]
    assert np.linalg.norm(places, axis=2).min(axis=1).max() < 0.3
    robots.autoreset = False
    robots.reset(seed=0)
    assert set(robots.step(np.zeros((32, 12)))[4]["terrain_level"]) == {0, 1, 2, 3}


def test_the_curriculum_promotes_who_follows_and_demotes_who_falls_or_sticks():
    curriculum = Curriculum(factory_of("quadruped_ppo", "task.terrain={levels: 4}").task.terrain, 6)
    curriculum.levels[:], everyone = [1, 1, 1, 1, 1, 0], np.arange(6)
    curriculum.judge(everyone, np.array([0.9, 0.9, 0.6, 0.2, np.nan, 0.0]), everyone == 1)
    curriculum.places(everyone, np.random.default_rng(0), at_any_level=False)
    assert curriculum.levels.tolist() == [2, 0, 1, 0, 1, 0]


@pytest.mark.usefixtures("no_pictures")
def test_a_policy_that_walks_climbs_the_levels_in_training(tmp_path):
    ground = ["task.terrain={levels: 4, step_height: 0.01, kinds: stairs}", "task.episode_seconds=2", *EXACT]
    run = ["steps=4800", "num_envs=8", "ppo.warm_up_share=0.99", "validation={times: 1, episodes: 1, test_episodes: 1}"]
    recipe = load_recipe(
        "quadruped_ppo", [f"start={MODELS / 'quadruped_walk.onnx'}", "ppo.initial_std=0.1", *ground, *run]
    )
    levels = [level for _, level in run_trainer(recipe, tmp_path).run.points["terrain_level"]]
    assert levels[0] == 0
    assert max(levels) > 1.5


def test_terrain_needs_a_free_robot_on_flat_ground(tmp_path):
    with pytest.raises(InputError, match=r"task\.terrain: the robot is fixed to the world"):
        factory_of("arm_reach_ppo", "task.terrain={}")
    robot = scene(tmp_path, '<geom type="box" size="1 1 1" pos="4 0 0" conaffinity="1"/>')
    with pytest.raises(InputError, match="own ground is not flat"):
        factory_of("quadruped_ppo", "task.terrain={}", f"task.robot={robot}")


def test_feet_that_only_pairs_join_to_the_floor_stand_on_a_step(tmp_path):
    feet = load_recipe("quadruped_ppo").task.feet
    pairs = "".join(f'<pair geom1="floor" geom2="{foot}"/>' for foot in feet)
    text = (MODELS / "quadruped.xml").read_text().replace(' contype="1"', "")
    (tmp_path / "paired.xml").write_text(text.replace("</worldbody>", f"</worldbody><contact>{pairs}</contact>"))
    robot = with_step(load_robot(tmp_path / "paired.xml"), np.array([-1.0, 0]), 0.0, 0.015)
    assert sum(robot.model.geom_type[robot.at_rest.contact.geom].max(axis=1) == mujoco.mjtGeom.mjGEOM_BOX.value) == 4


def test_check_finds_a_step_that_the_trot_takes_and_one_that_stops_it():
    subject = load_subject(MODELS / "quadruped_walk.onnx", MODELS / "quadruped.xml")
    ahead = np.array([0.5, 0, 0])
    low, wall = (try_once(subject, "", ahead, 4, Conditions(step=StepUp(height, 0.3))).run for height in (0.02, 0.4))
    assert (low.outcome, wall.outcome) == ("ok", "stuck")


@pytest.mark.usefixtures("no_pictures")
def test_check_gives_a_policy_the_scan_that_training_gave_it(tmp_path):
    trainer = run_trainer(short("quadruped_ppo", *SCAN, "steps=96"), tmp_path)
    subject = load_subject(trainer.folder.policy, MODELS / "quadruped.xml")
    frame = try_once(subject, "", None, 0.1, Conditions(step=StepUp(0.1, 0.3))).frames[0]
    assert frame == pytest.approx([0.015, 0.015, -0.085] * 2, abs=0.005)


def test_a_dropped_robots_feet_have_its_time_in_the_air_and_then_its_weight(tmp_path):
    rewards = "task.rewards={air_time: {weight: 1, seconds: 0}, landing_force: 1}"
    command = "task.commands={forward: 1, zero_share: 0, standing_share: 0}"
    robots = started(*EXACT, rewards, command, f"task.robot={scene(tmp_path, '', lift=0.2)}")
    terms = np.array([robots.step(STILL)[4]["reward_terms"][0] for _ in range(100)])
    landing = np.flatnonzero(terms[:, 0])[0]
    assert terms[landing, 0] == pytest.approx(4 * np.sqrt(2 * 0.2 / 9.81), abs=4 * 0.02)
    assert terms[landing, 1] > 0 == terms[:landing, 1].max() == terms[landing + 1, 1] == terms[-20:].max()
    assert robots.robots.read()["foot_force"].sum() == pytest.approx(12 * 9.81, rel=0.1)


def test_each_joint_has_gains_and_an_encoder_zero_of_its_own():
    servos = "task.randomise={kp: [0.5, 2], kd: [0.5, 2], encoder_zero: 0.1}"
    robots = factory_of("arm_reach_ppo", servos).make(4)
    robots.reset(seed=0)
    for _ in range(150):
        robots.step(np.zeros((4, 4)))
    signals, spec = robots.robots.read(), robots.task.spec
    sensed = robots.sensed["joint_position"]
    assert sensed - signals["joint_position"] == pytest.approx(signals["encoder_zero"])
    assert 0.08 < np.abs(signals["encoder_zero"]).max() <= 0.1
    # The servo holds what the encoder reads. Gravity loads all but the first joint.
    assert sensed[:, 0] == pytest.approx(0, abs=1e-4)
    factors = (signals["joint_effort"] / (spec.kp * (spec.default_position - sensed)))[:, 1:]
    assert 0.5 <= factors.min() < 0.9 < 1.5 < factors.max() <= 2
