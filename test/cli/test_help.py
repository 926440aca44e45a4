import argparse
import re
import shlex
import subprocess
import sys

import pytest

from thrust_rl_ros.cli.common import progress
from thrust_rl_ros.cli.main import make_parser, parse_arguments


def parsers_under(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for each in action.choices.values():
                yield from parsers_under(each)


PARSERS = list(parsers_under(make_parser()))


@pytest.mark.parametrize("parser", PARSERS, ids=lambda parser: parser.prog)
def test_help_has_an_example_that_parses_and_explains_every_argument(parser):
    examples = re.findall(rf"^  ({parser.prog}\b.*)", parser.format_help(), re.MULTILINE)
    assert examples
    assert all(callable(parse_arguments(shlex.split(example)[1:]).run) for example in examples)
    plain = [action for action in parser._actions if not isinstance(action, argparse._SubParsersAction)]
    assert [action.dest for action in plain if not action.help] == []


def test_help_imports_only_the_standard_library():
    script = (
        "import atexit, sys; before = set(sys.modules)\n"
        "def new(): return {name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names\n"
        "atexit.register(lambda: print(*new()))\n"
        "from thrust_rl_ros.cli.main import main; main(['bench', 'step', '--help'])"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "thrust_rl_ros")


def test_progress_in_a_log_is_a_line_now_and_then(capsys, monkeypatch):
    with progress("walking", 4) as advance:
        advance(1)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr("thrust_rl_ros.cli.common._SECONDS_BETWEEN_LINES", 0)
    with progress("walking", 4) as advance:
        advance(1, "left\x1b[2J")
    assert capsys.readouterr() == ("", "walking: left\\x1b[2J (25%)\n")
