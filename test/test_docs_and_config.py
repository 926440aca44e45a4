"""What is written beside the code stays true to it."""

import ast
import json
import re

import numpy as np
import onnx
import pytest

from support import ROOT
from support.policies import linear
from thrust_rl_ros.control.health import METRICS
from thrust_rl_ros.yaml_reader import read_yaml

PAGES = [ROOT / "README.md", ROOT / "models" / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def example_in(page):
    return re.search(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


@pytest.mark.parametrize(("node", "model"), [("policy", "PolicyParameters"), ("sim", "SimParameters")])
def test_the_config_file_and_the_reference_have_every_parameter_at_its_default(node, model):
    pytest.importorskip("rclpy")
    from thrust_rl_ros.ros import parameters

    fields = getattr(parameters, model).model_fields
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


def test_the_example_term_is_the_one_that_the_tests_run():
    assert example_in("terms.md").split("\n\n\n")[1] in (ROOT / "test" / "support" / "users_terms.py").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_to_files_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https://)([^)#]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
