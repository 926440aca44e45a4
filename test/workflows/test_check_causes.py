"""What `check` blames, what it proposes, and its video."""

import re
import shlex
import shutil

import pytest

pytest.importorskip("mujoco")

from PIL import Image

from support.rigs import QUADRUPED, WALK, walker
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.sim.model import load_robot
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.workflows.check.run import check

LIGHT_CALF = '<inertial pos="0 0 -0.03" mass="0.05" diaginertia="1e-4 1e-4 1e-4"/>'


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("thrust_rl_ros.workflows.check.run.draw", lambda *_: b"")


@pytest.fixture
def forward(tmp_path):
    def forward(model=None, changes=(), **options):
        robot = tmp_path / "robot.xml"
        robot.write_text(model or QUADRUPED.read_text())
        return check(
            walker(tmp_path, **dict(changes)), robot, commands=[(0.5, 0, 0)], seconds=2, sweeps=False, **options
        )

    return forward


def with_scene(*parts):
    return QUADRUPED.read_text().replace("</worldbody>", "".join(parts) + "</worldbody>")


def test_a_command_that_is_far_exceeded_fails_and_its_scale_is_named(forward):
    terms = [term.model_dump() for term in read_policy(WALK).spec.observation]
    terms[2]["scale"] = 1.8
    result = forward(changes={"observation": terms})
    assert not result.passed
    assert re.match(r"The command's scale is wrong.*observation.2.scale to about \[(0.9|1.0)", result.likely_causes[0])


def test_a_model_without_armature_is_blamed_unless_the_training_stated_it(forward):
    bare = re.sub(r'armature="[\d.]+"', "", QUADRUPED.read_text())
    bare = bare.replace('<geom class="calf"/>', f'<geom class="calf"/>{LIGHT_CALF}')
    [cause] = forward(bare).likely_causes
    assert cause.startswith("The model is at fault. These gains are unstable without armature")
    result = forward(bare, {"armature": 0.01})
    assert (result.passed, "12 joints state no armature" in result.notes[0]) == (True, True)


@pytest.mark.parametrize("has_imu", [True, False])
def test_the_bases_origin_may_lie_on_the_ground(forward, has_imu):
    spec = load_robot(QUADRUPED).source.spec
    base = spec.worldbody.first_body()
    for part in (*base.geoms, *base.bodies, *base.sites):
        part.pos[2] += 0.315
    for key in spec.keys:
        key.qpos[2] -= 0.315
    for part in () if has_imu else (*spec.sensors, *base.sites):
        spec.delete(part)
    spec.compile()
    assert forward(spec.to_xml()).passed


def test_the_ground_is_flat_unless_the_terrain_is_asked_for(forward):
    walled = with_scene('<geom type="box" size="0.05 2 0.5" pos="0.45 0 0" contype="1" conaffinity="1"/>')
    result = forward(walled)
    assert (result.passed, "1 shapes of the scene are left out" in result.notes[0]) == (True, True)
    result = forward(walled, terrain=True)
    assert ("it had met an obstacle" in result.verdict, result.likely_causes[0][:10]) == (True, "The ground")


def test_a_floor_that_only_the_scene_has_is_supplied(forward):
    text = re.sub(r'<geom[^>]*type="plane"[^>]*/>', "", QUADRUPED.read_text())
    assert forward(
        text.replace("</worldbody>", '</worldbody><contact><pair geom1="earth" geom2="front_left_foot"/></contact>')
    ).passed


def test_the_proposed_command_fills_in_the_limits_and_poses(tmp_path, capfd):
    policy = walker(tmp_path, limits={}, stand=None, lie=None)
    assert main(["check", str(policy), "--robot", str(QUADRUPED), "--seconds", "2", "--no-sweeps"]) == 0
    [line] = [line for line in capfd.readouterr().out.splitlines() if line.startswith("  thrust-rl import")]
    assert main([*shlex.split(line)[1:], "--no-check"]) == 0
    spec = read_policy(policy).spec
    assert None not in dict(spec.limits).values()
    assert max(spec.lie.position[2::3]) < -2.3


@pytest.mark.parametrize("name", ["run.gif", "run.mp4"])
def test_the_video_shows_the_run_and_replaces_only_an_earlier_one(forward, tmp_path, name):
    video = tmp_path / name
    if name.endswith("mp4") and not shutil.which("ffmpeg"):
        with pytest.raises(InputError, match="needs the program ffmpeg"):
            forward(video=video)
        return
    video.write_bytes(b"a holiday")
    with pytest.raises(InputError, match="no earlier video"):
        forward(video=video)
    video.unlink()
    for _ in range(2):
        forward(video=video)
    if name.endswith("mp4"):
        assert video.read_bytes()[4:8] == b"ftyp"
    else:
        with Image.open(video) as film:
            assert (film.n_frames, len(film.getcolors()) > 5) == (51, True)
