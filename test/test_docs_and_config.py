"""What is written beside the code stays true to it."""

import ast
import json
import re
import shlex

import numpy as np
import onnx
import pytest

from support import ROOT, doc_tables
from support.policies import linear
from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.cli.main import parse_arguments
from thrust_rl_ros.learn import recipe
from thrust_rl_ros.learn.recipe_file import load_recipe
from thrust_rl_ros.ros.parameter_file import shipped_meanings, shipped_parameters
from thrust_rl_ros.supervisor.diagnostics.timing import METRICS
from thrust_rl_ros.supervisor.parameters import GUARDS, PolicyParameters
from thrust_rl_ros.tasks import rewards, terminations

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "models" / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
# The reference leaves a benchmark's length, rounds, seeds and jobs to its --help.
LEFT_TO_BENCH_HELP = {
    "--seconds",
    "--steps",
    "--runs",
    "--messages",
    "--scale",
    "--rounds",
    "--seed",
    "--seeds",
    "--jobs",
}

on_every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def section_of(page, heading):
    """The text from that heading to the next."""
    return re.search(rf"^#+ {heading}\n(.*?)(?=^##|\Z)", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)[
        1
    ]


def example_in(page, heading, language="python"):
    return next(code for kind, code in CODE_BLOCK.findall(section_of(page, heading)) if kind == language)


def anchors_of(page):
    """As GitHub makes them: a heading that comes again gets a number."""
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", page.read_text()), re.MULTILINE)
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{name}-{count}" if (count := names[:at].count(name)) else name for at, name in enumerate(names)}


def commands_in(page):
    """The arguments of each thrust-rl command in a code block, however the program is started."""
    for _, code in CODE_BLOCK.findall(page.read_text()):
        for line in code.replace("\\\n", " ").splitlines():
            if found := re.match(r"[^#]*?(?:\bthrust-rl|-m thrust_rl_ros) (.*)", line):
                yield shlex.split(found[1], comments=True)


def flags_by_subcommand(capsys, *names):
    with pytest.raises(SystemExit):
        parse_arguments([*names, "--help"])
    text = capsys.readouterr().out
    usage = text.split("\n\n")[0]
    if not re.search(r"[A-Z]\s+\.\.\.$", usage):
        return {names: set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", usage)) - {"-h", "--json"}}
    below = [flags_by_subcommand(capsys, *names, name) for name in re.findall(r"^    (\w+)", text, re.MULTILINE)]
    return {subcommand: flags for each in below for subcommand, flags in each.items()}


@pytest.mark.parametrize("node", ["policy", "sim", "unitree", "trainer"])
def test_the_config_file_and_the_reference_have_every_parameter_as_it_is_declared(node):
    pytest.importorskip("rclpy")
    from thrust_rl_ros.ros import parameters

    model = PolicyParameters if node == "policy" else getattr(parameters, f"{node.title()}Parameters")
    assert (ROOT / "config" / f"{node}.yaml").read_text() == doc_tables.parameter_file(node, model)
    assert doc_tables.keys_of(model, title="parameter") in (ROOT / "docs" / "reference.md").read_text()
    # Launch arguments take their type and their description from the file.
    defaults = {name: field.default for name, field in model.model_fields.items()}
    assert json.dumps(shipped_parameters(node)) == json.dumps(defaults)
    assert all(shipped_meanings(node)[name].startswith(field.description) for name, field in model.model_fields.items())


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
    exec(example_in("formats.md", "The policy file"), names)
    assert list(names["targets"].position) == [0.8 + 0.25, -1.5]


def test_the_example_term_and_reward_are_those_that_the_tests_run():
    tested = (ROOT / "test" / "support" / "users_terms.py").read_text()
    assert example_in("import.md", "Your own term").split("\n\n\n")[1] in tested
    assert example_in("train.md", "Your own reward") in tested


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize(
    ("page", "heading"), [("train.md", "Gymnasium environments"), ("monitor.md", "Your own metric")]
)
def test_the_training_examples_run(page, heading, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(example_in(page, heading), names)
    assert names["result"]["finished"]


def test_every_recipe_key_reward_and_metric_is_documented_as_it_is():
    sections = (recipe.Recipe, recipe.Network, recipe.PpoSettings, recipe.DqnSettings, recipe.Validation, recipe.Alarms)
    keys = [doc_tables.keys_of(section) for section in (*sections, recipe.BcSettings, recipe.DistillationSettings)]
    keys += [doc_tables.keys_of(recipe.FromBags, without=BagSettings.model_fields)]
    functions = [doc_tables.functions_of(rewards, "reward"), doc_tables.functions_of(terminations, "termination")]
    for page, tables in (("reference.md", keys), ("reference-train.md", [*functions, doc_tables.metrics()])):
        assert [table for table in tables if table not in (ROOT / "docs" / page).read_text()] == []


def test_the_example_recipe_is_complete(tmp_path):
    (tmp_path / "example.yaml").write_text(example_in("train.md", "Run a training", "yaml"))
    assert load_recipe(str(tmp_path / "example.yaml"), []).steps == 100_000


def test_every_bag_setting_is_documented():
    text = section_of("reference.md", "Bag settings")
    assert [name for name in BagSettings.model_fields if f"`{name}`" not in text] == []


@on_every_page
def test_links_lead_to_files_and_headings_that_exist(page):
    broken = []
    for link in re.findall(r"\]\((?!https://)([^)]+)\)", CODE_BLOCK.sub("", page.read_text())):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    assert [page for page in ROOT.glob("docs/*.md") if f"](docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_pages_that_the_code_names_exist():
    patterns = ("thrust_rl_ros/**/*.py", "launch/*.py", "config/*.*", "package.xml", "setup.py")
    texts = [path.read_text() for pattern in patterns for path in ROOT.glob(pattern)]
    named = {ROOT / name for text in texts for name in re.findall(r"docs/[\w-]+\.md", text)}
    assert set() < named <= set(PAGES)


def test_every_command_in_a_code_block_parses():
    commands = [command for page in PAGES for command in commands_in(page)]
    assert commands
    for command in commands:
        try:
            parse_arguments(command)
        except SystemExit as stop:
            if stop.code:  # --help exits too.
                pytest.fail(f"thrust-rl {shlex.join(command)}")


def test_every_subcommand_and_flag_is_in_the_reference(capsys):
    subcommands = flags_by_subcommand(capsys)
    assert "--sizes" in subcommands["bench", "step"]
    for names, flags in subcommands.items():
        text = section_of("reference.md", names[0])
        if names[0] == "bench":
            [text] = [row for row in text.splitlines() if f"`bench {names[1]}`" in row]
        missing = flags - set(re.findall(r"--?[\w-]+", text))
        assert missing <= (LEFT_TO_BENCH_HELP if names[0] == "bench" else set()), names


def test_every_guard_is_documented():
    assert [guard for guard in GUARDS if f"`{guard}`" not in (ROOT / "docs" / "safety.md").read_text()] == []


def test_each_message_in_the_troubleshooting_table_is_in_the_source():
    source = " ".join(path.read_text() for path in (ROOT / "thrust_rl_ros").rglob("*.py"))
    firsts = re.findall(r"^\| (`.*?) \|", section_of("field.md", "Troubleshooting"), re.MULTILINE)
    messages = [message for cell in firsts for message in re.findall("`(.*?)`", cell)]
    assert (len(messages) > 15, [message for message in messages if message not in source]) == (True, [])
