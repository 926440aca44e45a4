import time

import pytest
from std_msgs.msg import Float64
from std_srvs.srv import Trigger

from support import THRUST_RL
from support.graph import values_of
from support.rigs import QUADRUPED, WALK
from support.slider import Slider
from support.training import SHORT, run_trainer, short
from thrust_rl_ros import Controller
from thrust_rl_ros.learn.runner.run_folder import read_checkpoint

OK, WARN, ERROR = (bytes([level]) for level in range(3))
ENDLESS = "steps=2e6 validation={times:\\ 1000,episodes:\\ 2}"


def trainer_status(graph, name, containing=""):
    return graph.status(name, containing, node="trainer")


def saved_steps(graph):
    return read_checkpoint(graph.folder / "runs" / "cartpole_ppo" / "checkpoint.pt")["progress"]["steps"]


def test_all_five_streams_arrive_and_the_services_pause_save_resume_and_stop(graph):
    returns = graph.listen(Float64, "trainer/metrics/return")
    node = graph.start("trainer", recipe="cartpole_ppo", overrides=ENDLESS)
    for stream, metric in {
        "Validation episode end": "validation_return",
        "Validation environment step": "validation_reward",
        "Episode end": "return",
        "Environment step": "reward",
        "Training step": "learning_rate",
    }.items():
        status = trainer_status(graph, stream, "measuring")
        assert (status.level, float(values_of(status)[metric]) > 0) == (OK, True)
    assert int(values_of(trainer_status(graph, "Run", "training"))["seconds_left"]) > 60
    assert "steps" in values_of(trainer_status(graph, "Episode end"))["ending"]
    assert graph.wait_for(lambda: returns)[-1].data > 8

    assert graph.call(Trigger, "trainer/pause").success
    steps = int(values_of(trainer_status(graph, "Run", "paused"))["steps"])
    assert graph.call(Trigger, "trainer/save").success
    assert saved_steps(graph) == steps == int(values_of(trainer_status(graph, "Run", "paused"))["steps"])
    assert graph.call(Trigger, "trainer/resume").success
    assert int(values_of(trainer_status(graph, "Run", "training"))["steps"]) > steps
    reply = graph.call(Trigger, "trainer/stop")
    assert (reply.success, node.exit_status()) == (True, 0)
    assert reply.message.startswith(f"stopped at step {saved_steps(graph)};")
    assert Controller.load(graph.folder / "runs" / "cartpole_ppo" / "policy.onnx", "cpu").spec.name == "cartpole_ppo"


def test_a_stall_is_reported_while_a_save_waits_and_sigterm_leaves_a_checkpoint(graph, users_package):
    slow = "environment=support.environments:Aim-v0 environment_options.seconds=4 num_envs=1 ppo.rollout_steps=1"
    node = graph.start("trainer", recipe="cartpole_ppo", overrides=f"{slow} alarms.stall_seconds=0.5")
    client = graph.node.create_client(Trigger, "trainer/save")
    assert trainer_status(graph, "Progress", "stall").level == WARN
    saving, deadline = client.call_async(Trigger.Request()), time.monotonic() + 30
    while trainer_status(graph, "Progress").level != ERROR:
        assert time.monotonic() < deadline
    assert not saving.done()
    graph.wait_for(saving.done)
    node.popen.terminate()
    assert (saving.result().success, node.exit_status(), saved_steps(graph)) == (True, 0, 2)


@pytest.mark.usefixtures("no_pictures")
def test_the_node_trains_the_same_policy_as_the_command(graph):
    overrides = " ".join(f"'{pair}'" for pair in SHORT["quadruped_ppo"])
    node = graph.start("trainer", recipe="quadruped_ppo", overrides=overrides, out="my run")
    assert "test_return" in values_of(trainer_status(graph, "Run", "finished"))
    assert node.exit_status() == 0
    expected = run_trainer(short("quadruped_ppo"), graph.folder / "plain").folder.policy
    assert (graph.folder / "my run" / "policy.onnx").read_bytes() == expected.read_bytes()


def test_the_node_works_a_recipe_out_from_its_robot_and_the_demo_gives_that_policy_its_height_scan(graph):
    pytest.importorskip("mujoco.batch")
    overrides = "steps=48 num_envs=2 task.episode_seconds=0.1 'validation={times: 1, episodes: 1, test_episodes: 1}'"
    node = graph.start("trainer", recipe="climb", robot=str(QUADRUPED), overrides=overrides)
    assert (node.exit_status(), "Feet: front_left_foot" in node.log) == (0, True)
    policy = graph.folder / "runs" / "climb" / "policy.onnx"
    demo = graph.spawn([*THRUST_RL, "demo", "--policy", policy, "--robot", QUADRUPED, "--seconds", "0.5"])
    assert demo.exit_status() == 0, demo.log


def test_the_node_learns_from_a_bag_and_reports_its_comparison(graph):
    slider = Slider(graph.folder)
    start = slider.policy("aside", [1.0])
    overrides = f"bags='{slider.record('a walk', start, 0.5)}' start='{start}'"
    node = graph.start("trainer", recipe=str(slider.recipe_file), overrides=overrides)
    assert trainer_status(graph, "Comparison", "The new policy is better").level == OK
    assert "30 episodes" in graph.status("Bags", node="trainer", fresh=False).message
    figures = values_of(graph.status("Training step", "measuring", node="trainer", fresh=False))
    assert 0 <= float(figures["drift"]) <= 0.5
    assert node.exit_status() == 0


@pytest.mark.parametrize(
    ("parameters", "message"),
    [({}, "no recipe was given"), ({"recipe": "cartpole_ppo", "overrides": "sead=1"}, "Did you mean 'seed'")],
)
def test_a_bad_start_gets_one_message(graph, parameters, message):
    node = graph.start("trainer", **parameters)
    assert (node.exit_status(), message in node.log, "Traceback" in node.log) == (2, True, False)


def test_improve_reports_its_stage_and_the_error_and_can_be_stopped(graph):
    pytest.importorskip("mujoco.batch")
    from thrust_rl_ros.sim.record import record_simulated_run

    record_simulated_run(WALK, QUADRUPED, bag := graph.folder / "walk.mcap", 32)
    errors, out = graph.listen(Float64, "trainer/metrics/planar_error"), graph.folder / "better.onnx"
    files = {"robot": str(QUADRUPED), "out": str(out), "overrides": f"start={WALK} bags={bag} max_gap=0.2"}
    node = graph.start("trainer", recipe="improve", quick=True, **files)
    assert trainer_status(graph, "Run", "calibrating").level == OK
    recorded = float(values_of(trainer_status(graph, "Tracking"))["recorded_m_per_s"])
    assert 0.005 < recorded == pytest.approx(graph.wait_for(lambda: errors)[-1].data, abs=1e-3)
    assert (graph.call(Trigger, "trainer/stop").success, node.exit_status(), out.exists()) == (True, 0, False)
