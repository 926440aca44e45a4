"""What is written beside the code stays true to it."""

import ast
import json
import re

import numpy as np
import onnx
import pytest

from support import ROOT, doc_tables
from support.policies import linear
from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.learn import recipe
from thrust_rl_ros.safety.parameters import GUARDS, PolicyParameters
from thrust_rl_ros.safety.timing import METRICS
from thrust_rl_ros.tasks import rewards, terminations
from thrust_rl_ros.yaml_reader import read_yaml

PAGES = [ROOT / "README.md", ROOT / "models" / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def example_in(page):
    return re.search(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


@pytest.mark.parametrize("node", ["policy", "sim", "trainer"])
def test_the_config_file_and_the_reference_have_every_parameter_at_its_default(node):
    pytest.importorskip("rclpy")
    from thrust_rl_ros.ros import parameters

    fields = (PolicyParameters if node == "policy" else getattr(parameters, f"{node.title()}Parameters")).model_fields
    shipped = read_yaml(ROOT / "config" / f"{node}.yaml")["/**"]["ros__parameters"]
    # Launch arguments take their type from the file.
    assert json.dumps(shipped) == json.dumps({name: field.default for name, field in fields.items()})
    rows = [f"| `{name}` | `{json.dumps(field.default)}` | {field.description} |\n" for name, field in fields.items()]
    assert "".join(rows) in (ROOT / "docs" / "reference.md").read_text()


def test_the_perspective_plots_metrics_that_exist_and_all_are_documented():
    plugins = json.loads((ROOT / "config" / "policy.perspective").read_text())["groups"]["pluginmanager"]["groups"]
    plots = [ast.literal_eval(plot["groups"]["plugin"]["keys"]["topics"]["repr"]) for plot in plugins.values()]
    plotted = {topic for topics in plots for topic in topics}
    assert set() < plotted <= {f"/policy/metrics/{name}/data" for name in METRICS}
    assert [name for name in METRICS if f"`{name}`" not in (ROOT / "docs" / "monitor.md").read_text()] == []


def test_the_example_contract_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(linear(np.eye(14, 2, k=-3)), "network.onnx")  # The action is the scaled vx and vy.
    names = {}
    exec(example_in("policy-file.md"), names)
    assert list(names["targets"].position) == [0.8 + 0.25, -1.5]


def test_the_example_term_and_reward_are_those_that_the_tests_run():
    tested = (ROOT / "test" / "support" / "users_terms.py").read_text()
    assert example_in("terms.md").split("\n\n\n")[1] in tested
    assert example_in("robot-tasks.md") in tested


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize("page", ["train.md", "metrics.md"])
def test_the_training_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(example_in(page), names)
    assert names["result"]["finished"]


def test_every_recipe_key_reward_and_metric_is_documented_as_it_is():
    sections = (recipe.Recipe, recipe.Network, recipe.PpoSettings, recipe.DqnSettings, recipe.Validation, recipe.Alarms)
    tables = [("recipes.md", doc_tables.keys_of(section)) for section in (*sections, recipe.BcSettings)]
    tables += [("recipes.md", doc_tables.keys_of(recipe.FromBags, without=BagSettings.model_fields))]
    tables += [("robot-tasks.md", doc_tables.functions_of(rewards, "reward")), ("metrics.md", doc_tables.metrics())]
    tables += [("robot-tasks.md", doc_tables.functions_of(terminations, "termination"))]
    for page, table in tables:
        assert table in (ROOT / "docs" / page).read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_to_files_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https://)([^)#]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_guard_is_documented():
    assert [guard for guard in GUARDS if f"`{guard}`" not in (ROOT / "docs" / "safety.md").read_text()] == []
