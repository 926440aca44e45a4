import math
import threading
import time

import matplotlib.image
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support.training import SHORT, on_toy, run_trainer, short
from thrust_rl_ros import Metric, Stream, train
from thrust_rl_ros.learn.metrics.registry import MetricRegistry
from thrust_rl_ros.learn.runner.trainer import open_trainer
from thrust_rl_ros.utils.status import Level


def reading(name, stream, **definition):
    return Metric(name, stream, lambda event: event.get(name), "A test.", **definition)


def registry_of(*metrics):
    registry = MetricRegistry()
    for metric in metrics:
        registry.register(metric)
    return registry


def levels(trainer):
    return {status.name: status.level for status in trainer.problems()}


def test_an_update_returns_what_changed_in_its_own_stream():
    step = Stream.TRAINING_STEP
    registry = registry_of(reading("loss", step), reading("mood", step, text=True), reading("n", Stream.EPISODE_END))
    assert registry.update(step, {"loss": 1, "mood": "calm", "n": 1}) == {"loss": 1.0, "mood": "calm"}
    assert registry.update(step, {"loss": 2, "mood": "calm"}) == {"loss": 2.0}
    assert registry.update(step, {"loss": math.nan}) == {}
    assert registry.values == {"loss": 2.0, "mood": "calm"}


def test_episodes_are_averaged_over_the_last_hundred_and_validation_over_each_validation():
    registry = registry_of(reading("a", Stream.EPISODE_END), reading("b", Stream.VALIDATION_EPISODE_END))
    for number in range(200):
        registry.update(Stream.EPISODE_END, {"a": number})
        registry.update(Stream.VALIDATION_EPISODE_END, {"b": number})
    assert registry.values == {"a": 149.5, "b": 99.5}
    registry.begin_validation()
    assert registry.update(Stream.VALIDATION_EPISODE_END, {"b": 7}) == {"b": 7}


def test_a_bad_definition_is_refused():
    with pytest.raises(ValueError, match="cannot name a topic"):
        reading("foot slip", Stream.EPISODE_END)
    with pytest.raises(ValueError, match="needs a Stream"):
        reading("slip", "episode")
    with pytest.raises(ValueError, match="already a metric 'a'"):
        registry_of(reading("a", Stream.EPISODE_END), reading("a", Stream.TRAINING_STEP))


def test_users_metrics_of_all_five_streams_reach_tensorboard_and_the_curves_are_drawn(tmp_path, users_package):
    own = [Metric(f"keys_{stream.name}", stream, len, "A test.", unit="$\\x$", better="lower") for stream in Stream]
    own.append(Metric("remark", Stream.TRAINING_STEP, lambda _: "<b>*hi*", "A test.", text=True))
    train("cartpole_ppo", [*SHORT["cartpole_ppo"], "metrics=[longest]"], out=tmp_path, metrics=own)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert {f"{stream.name.lower()}/keys_{stream.name}" for stream in Stream} < set(events.Tags()["scalars"])
    assert [event.step for event in events.Scalars("episode_end/longest")] == [1024, 1536, 2048]
    assert [event.step for event in events.Scalars("validation_episode_end/validation_return")] == [1024, 2048]
    assert events.Tensors("training_step/remark/text_summary")[0].tensor_proto.string_val == [b"    <b>*hi*\n"]
    assert matplotlib.image.imread(tmp_path / "curves.png").std() > 0.05


@pytest.mark.usefixtures("no_pictures")
class TestAlarms:
    def test_a_healthy_run_has_none(self, tmp_path):
        assert levels(run_trainer(short("cartpole_ppo"), tmp_path)) == {}

    def test_a_metric_that_raises_is_dropped_and_the_run_goes_on(self, tmp_path):
        faulty = Metric("faulty", Stream.EPISODE_END, lambda event: event["absent"], "A test.")
        trainer = run_trainer(short("cartpole_ppo"), tmp_path, metrics=[faulty])
        assert trainer.run.progress.finished
        assert [(each.level, each.message) for each in trainer.problems()] == [
            (Level.WARN, "metric 'faulty' was dropped: KeyError: 'absent'")
        ]

    def test_a_huge_rate_blows_kl_up_and_collapses_entropy(self, tmp_path):
        seen = set()
        with open_trainer(on_toy("ppo", "Pick", "ppo.learning_rate=1", "ppo.clip=100"), tmp_path) as trainer:
            trainer.train(lambda: seen.update(levels(trainer).items()))
        assert {("KL", Level.ERROR), ("Entropy", Level.ERROR)} <= seen

    @pytest.mark.parametrize(("kl", "exploration", "level"), [(0.2, 0.04, Level.WARN), (0.8, 0.009, Level.ERROR)])
    def test_error_begins_five_times_as_far_out_as_warn(self, kl, exploration, level, tmp_path):
        with open_trainer(short("cartpole_ppo"), tmp_path) as trainer:
            trainer.registry.update(Stream.TRAINING_STEP, {"kl": kl, "exploration": exploration})
            assert levels(trainer) == {"KL": level, "Entropy": level}

    def test_validations_below_the_best_are_a_stall_until_it_is_matched(self, tmp_path):
        with open_trainer(short("cartpole_ppo", "alarms.stall_validations=2"), tmp_path) as trainer:
            seen = []
            for score in (5, 4, math.nan, 5):
                trainer.run.note_validation(score)
                seen.append(levels(trainer))
        assert seen == [{}, {}, {"Progress": Level.WARN}, {}]

    def test_an_environment_that_hangs_is_a_stall_and_a_pause_is_not(self, tmp_path):
        settings = ["environment_options.seconds=0.8", "alarms.stall_seconds=0.1", "num_envs=1", "ppo.rollout_steps=1"]
        with open_trainer(on_toy("ppo", "Aim", *settings), tmp_path) as trainer:
            thread, seen = threading.Thread(target=trainer.train), set()
            thread.start()
            try:
                while trainer.state != "paused":
                    seen.add(levels(trainer).get("Progress"))
                    if trainer.state == "training" and Level.ERROR in seen:
                        trainer.requests.pause.set()
                    time.sleep(0.01)
                time.sleep(0.3)
                assert Level.WARN in seen
                assert "Progress" not in levels(trainer)
            finally:
                trainer.requests.stop.set()
                thread.join()
