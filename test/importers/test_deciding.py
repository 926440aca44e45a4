"""The simulator settles what the files leave open. The network is the shipped quadruped's."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from support.importing import write_yaml
from support.rigs import QUADRUPED, WALK
from thrust_rl_ros.cli.main import main
from thrust_rl_ros.contract.policy_file import read_policy
from thrust_rl_ros.importers.deciding import decide
from thrust_rl_ros.importers.questions import Answers
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import unreported
from thrust_rl_ros.workflows.check.screening import Screening


def write_fork(folder):
    """The walk behind whole frames, newest first, that begin with the command; and a config that says none of that."""
    shipped = read_policy(WALK)
    starts = {"command": 0, "angular_velocity": 3, "projected_gravity": 6, "joint_position": 9}
    starts |= {"joint_velocity": 21, "last_action": 33, "gait_phase": 45}
    places = [
        47 * age + starts[term.term] + column
        for term, size in zip(shipped.spec.observation, (3, 3, 3, 12, 12, 12, 2), strict=True)
        for age in shipped.spec.history.ages_of(term)
        for column in range(size)
    ]
    graph = shipped.network.graph
    graph.node.insert(0, helper.make_node("Gather", ["frames", "places"], [graph.input.pop().name], axis=1))
    graph.initializer.append(numpy_helper.from_array(np.array(places), "places"))
    graph.input.append(helper.make_tensor_value_info("frames", onnx.TensorProto.FLOAT, [1, 141]))
    del shipped.network.metadata_props[:]
    onnx.save(shipped.network, folder / "net.onnx")
    config = {"policy_path": "net.onnx", "control_dt": 0.02, "kps": 25, "kds": 0.6, "action_scale": 0.25, "num_obs": 47}
    config |= {"ang_vel_scale": 0.25, "dof_vel_scale": 0.05, "cmd_scale": 1, "gait_period": 0.4, "cmd_threshold": 0.05}
    return write_yaml(folder / "walk.yaml", config | {"default_angles": shipped.spec.default_position.tolist()})


@pytest.fixture
def run(capfd, tmp_path):
    def run(source, *flags):
        status = main(
            ["import", str(source), "--robot", str(QUADRUPED), "-o", str(tmp_path / "p.onnx"), "--json", *flags]
        )
        text, errors = capfd.readouterr()
        return status, json.loads(text) if text else errors

    return run


def test_the_order_of_terms_and_the_history_are_found_and_the_pass_is_recorded(run, tmp_path):
    config = write_fork(tmp_path)
    status, errors = run(config, "--no-check")
    assert (status, "--choose history=" in errors, (tmp_path / "p.onnx").exists()) == (2, True, False)
    status, result = run(config, "--choose", "joints=model", "--choose", "network_order=as_listed")
    assert (status, result["check"]["passed"]) == (0, True)
    taken = {key: next(iter(results)) for key, results in result["readings"].items()}
    assert taken == {"terms": "command_first+clock", "history": "frames_newest_first", "clock": "sin_cos"}
    assert read_policy(tmp_path / "p.onnx").evidence.simulation.outcome == "passed"


def test_a_policy_that_falls_is_written_marked_and_has_its_cause_named(run, tmp_path):
    status, result = run(WALK, "--set", "action.scale=0.5", "--set", "limits.tilt=0.3")
    assert (status, read_policy(tmp_path / "p.onnx").evidence.simulation.outcome) == (1, "fell")
    assert result["check"]["likely_causes"][0].startswith(
        "The action's scale: at half the contract's, every run passes"
    )


class MadeUpReading:
    """Two questions, of which the second is minor and has a usual answer."""

    def __init__(self, tried):
        answers = Answers(tried=tried)
        order = answers.choose("order", "the order", {name: name for name in "abc"}, usual=False)
        self.behaviour = order + answers.choose("pace", "the pace", {name: name for name in "123"}, minor=True)
        self.asked = answers.asked
        self.answers = {question.key: answer for question, answer in self.asked.items()}

    def acts_like(self, other):
        return self.behaviour == other.behaviour


def decided(**errors):
    def screen(reading):
        error = errors.get(reading.behaviour)
        return Screening(1, np.inf, "falls") if error is None else Screening(10, error, "creeps" * (error == 0.35))

    return decide(MadeUpReading({}), MadeUpReading, screen, unreported).reading.behaviour


@pytest.mark.parametrize(
    ("errors", "taken"),
    [
        ({"c1": 0.1}, "c1"),
        ({"a1": 0.4, "b1": 0.1}, "b1"),
        ({"b1": 0.15, "b2": 0.1}, "b1"),
        ({"b1": 0.3, "b2": 0.1}, "b2"),
        ({"c3": 0.1}, "c3"),
    ],
)
def test_only_a_plainly_better_reading_wins_over_the_usual(errors, taken):
    assert decided(**errors) == taken


@pytest.mark.parametrize(
    ("errors", "message"),
    [
        ({}, r"walks with none of the 9 readings.*--choose order=a\|b\|c"),
        ({"b2": 0.35}, r"closest with order=b, pace=2: creeps"),
        ({"a1": 0.1, "c1": 0.15}, "cannot tell which is right. Give --choose order="),
        ({"a2": 0.1, "a3": 0.12}, "cannot tell which is right. Give --choose pace="),
    ],
)
def test_readings_that_cannot_be_told_apart_stop_the_import(errors, message):
    with pytest.raises(InputError, match=message):
        decided(**errors)
