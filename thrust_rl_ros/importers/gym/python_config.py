"""legged_gym's configs, which are nested Python classes. They are parsed, and never run."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from thrust_rl_ros.importers.options import Unknown
from thrust_rl_ros.utils.errors import InputError, error_context, one_line
from thrust_rl_ros.utils.files import read_bytes
from thrust_rl_ros.utils.yaml_io import MAX_BYTES

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_LONGEST_LIST, _LARGEST_NUMBER, _MOST_BASES = 4096, 1e12, 8
_CONFIGS, _FOLDERS_UP = ("envs/*/*config.py", "*/envs/*/*config.py"), 6
_COMPUTED = Unknown("is computed by code, which is not run. Write it out as plain numbers.")
_EXPERIMENT = re.compile(r"""experiment_name\s*=\s*["']([^"']+)""")


def config_of_run(network: Path) -> Path | None:
    """Return the config in the network's checkout whose experiment or folder its path names, or else the only one."""
    for root in network.parents[:_FOLDERS_UP]:
        found = [path for pattern in _CONFIGS for path in sorted(root.glob(pattern)) if path.parent.name != "base"]
        if not found:
            continue
        words = {*network.relative_to(root).parts, *re.split(r"[\W_]", network.stem)}
        by_run = [
            path for path in found if words & {*_EXPERIMENT.findall(read_bytes(path, MAX_BYTES).decode("latin-1"))}
        ]
        named = by_run or [path for path in found if path.parent.name in words] or found
        return named[0] if len(named) == 1 else None
    return None


def read_configs(path: Path) -> dict[str, dict[str, Any]]:
    """Return each class that has a pose, with what it inherits from the configs of the folders beside it."""
    own, classes = _classes(path), dict[str, ast.ClassDef]()
    for other in sorted(path.parent.parent.glob("*/*config.py")):
        with suppress(InputError):
            classes |= _classes(other)
    with error_context(path):
        configs = {name: _inherited(name, classes | own, _MOST_BASES) for name in own}
        if posed := {name: config for name, config in configs.items() if "init_state" in config}:
            return posed
        raise InputError("it has no class with an init_state, as a config of legged_gym has. Give that file.")


def _classes(path: Path) -> dict[str, ast.ClassDef]:
    with error_context(path):
        text = read_bytes(path, MAX_BYTES)
        try:
            return {node.name: node for node in ast.parse(text).body if isinstance(node, ast.ClassDef)}
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise InputError(f"it is not valid Python: {one_line(error)}. Correct it.") from None


def _inherited(name: str, classes: dict[str, ast.ClassDef], depth: int) -> dict[str, Any]:
    node = classes[name]
    base = next((each.id for each in node.bases if isinstance(each, ast.Name) and each.id in classes), None)
    return _values(node, _inherited(base, classes, depth - 1) if base and depth else {})


def _values(node: ast.ClassDef, inherited: dict[str, Any]) -> dict[str, Any]:
    values = dict(inherited)
    for statement in node.body:
        if isinstance(statement, ast.ClassDef):
            above = inherited.get(statement.name) if statement.bases else None
            values[statement.name] = _values(statement, above if isinstance(above, dict) else {})
        for name, expression in _assignments(statement):
            try:
                values[name] = _evaluated(expression, values)
            except (ValueError, TypeError, KeyError, ArithmeticError, RecursionError):
                values[name] = _COMPUTED
    return values


def _assignments(statement: ast.stmt) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value:
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        yield from ((target.id, statement.value) for target in targets if isinstance(target, ast.Name))


def _evaluated(node: ast.expr | None, names: dict[str, Any]) -> Any:
    """Work out literals, plain arithmetic, and earlier names of the same class."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name) if not isinstance(names[name], dict):
            return names[name]
        case ast.List(items) | ast.Tuple(items):
            return [_plain(_evaluated(item, names)) for item in items]
        case ast.Dict(keys, values):
            return {_evaluated(key, names): _evaluated(value, names) for key, value in zip(keys, values, strict=True)}
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluated(operand, names)
        case ast.Call(ast.Name("int" | "float" as kind), [value]):
            return (int if kind == "int" else float)(_evaluated(value, names))
        case ast.BinOp(left, how, right):
            return _arithmetic(_OPERATORS[type(how)], _evaluated(left, names), _evaluated(right, names))
    raise ValueError


def _plain(item: Any) -> Any:
    """Lists of lists could double in size with each line."""
    if not isinstance(item, (int, float, str)):
        raise ValueError
    return item


def _arithmetic(how: Callable[[Any, Any], Any], *operands: Any) -> Any:
    sizes = [len(each) if isinstance(each, list) else abs(each) for each in operands]
    if how(*sizes) > (_LONGEST_LIST if any(isinstance(each, list) for each in operands) else _LARGEST_NUMBER):
        raise ValueError
    return how(*operands)
