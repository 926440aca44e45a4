import numpy as np
import pytest

from support.policies import contract, controller, linear, state
from thrust_rl_ros.contract.observation import ObservationTables
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.utils.errors import InputError

pytestmark = pytest.mark.usefixtures("users_package")


def with_term(folder, term, **params):
    return controller(folder, linear([[1, 1, 1]]), observation=[{"term": term, "params": params}])


def test_a_term_of_another_package_has_params_state_and_a_signal(tmp_path):
    policy = with_term(tmp_path, "smoothed_range", weight=0.25)

    def step(distance):
        return policy.step(state(extra={"range": [distance]})).action[0]

    assert [step(4), step(5)] == [1, 2]
    with pytest.raises(ValueError, match=r"range\[0\] is inf"):
        step(np.inf)
    with pytest.raises(ValueError, match=r"term 'smoothed_range' has no source. Give RobotState.extra\['range'\]"):
        policy.step(state())
    assert step(6) == 3
    policy.reset()
    assert step(4) == 1


def test_a_term_that_fails_keeps_its_memory_as_it_was(tmp_path):
    policy = with_term(tmp_path, "careless", mistake="nan_when_fast")
    assert policy.step(state()).action[0] == 1
    with pytest.raises(ValueError, match="term 'careless' gave a value that is not finite"):
        policy.step(state(), (9, 0, 0))
    assert policy.step(state()).action[0] == 2


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"mistake": "unknown_need"}, "term 'careless': it needs 'lidar', which has no source"),
        ({"mistake": "undeclared_need"}, "term 'careless' failed with KeyError: 'linear_velocity'"),
        ({"mistake": "wrong_size"}, "term 'careless' failed with ValueError"),
        ({"mistake": "hidden_state"}, "does not reproduce its reference"),
        ({"mistaek": 1}, "users_terms.Careless.* could not be built.*mistaek"),
    ],
)
def test_a_faulty_term_is_caught_when_the_file_is_written(tmp_path, params, message):
    with pytest.raises(InputError, match=message):
        with_term(tmp_path, "careless", **params)


def test_a_term_gets_the_command_only_if_the_node_will_subscribe_to_it(tmp_path):
    with pytest.raises(InputError, match=r"failed with KeyError: 'command'.*`needs`"):
        with_term(tmp_path, "careless", mistake="undeclared_command")
    clock = {"term": "gait_phase", "params": {"period": 1, "standing_below": 0.1}}
    assert "command" in ObservationTables(PolicySpec(**contract(observation=[clock])), 3).needed_by
