"""The rules of docs/architecture.md that import-linter cannot check."""

import ast
from collections import Counter
from pathlib import Path

import thrust_rl_ros

PACKAGE = Path(thrust_rl_ros.__file__).parent
MODULES = {path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}


def test_only_the_entry_points_are_at_the_top():
    assert {name for name in MODULES if "/" not in name} == {"__init__.py", "__main__.py", "envs.py"}


def test_a_class_name_occurs_once():
    names = Counter(node.name for tree in MODULES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_only_the_executor_uses_rclpys_private_api():
    def is_private(node):
        if isinstance(node, ast.ImportFrom):
            return (node.module or "").startswith("rclpy.impl")
        return isinstance(node, ast.Attribute) and node.attr in ("handle", "_parameter_overrides")

    users = [name for name, tree in MODULES.items() if any(map(is_private, ast.walk(tree)))]
    assert users == ["ros/executor.py"]
