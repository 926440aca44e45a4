"""A user's function or class, named as `FILE.py:NAME`. Only a recipe may name one."""

import sys
import traceback
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from thrust_rl_ros.utils.errors import InputError, did_you_mean, error_context, one_line
from thrust_rl_ros.utils.files import MIB, read_bytes

MAX_BYTES = 1 * MIB


def split_reference(text: object) -> tuple[Path, str] | None:
    """Return the file and the name in it, if the text names a Python file. The name may be missing."""
    if not isinstance(text, str):
        return None
    file, _, name = (part.strip() for part in (f"{text}:" if text.lower().endswith(".py") else text).rpartition(":"))
    return (Path(file), name) if file.lower().endswith(".py") else None


def load_reference(file: Path, name: str) -> Any:
    """Run the file, once for as long as it is unchanged, and return what it defines under that name."""
    with error_context(file):
        module = _run(file.absolute(), read_bytes(file, MAX_BYTES))
        if not callable(found := getattr(module, name, None)):
            own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
            advice = did_you_mean(name, own) if own else "Define it there."
            lack = f"it has no function or class '{name}'" if name else f"add the name, as in {file.name}:NAME"
            raise InputError(f"{lack}. {advice}")
    return found


@cache
def _run(file: Path, source: bytes) -> ModuleType:
    module = ModuleType(f"recipe_code_{abs(hash((file, source)))}")
    module.__file__, sys.modules[module.__name__] = str(file), module
    sys.path.append(str(file.parent))  # For the files beside it.
    try:
        exec(compile(source, str(file), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        where = f"line {lines[-1]}" if lines else "it"
        raise InputError(f"{where} failed with {type(error).__name__}: {one_line(error)}. Correct it.") from error
    finally:
        sys.path.remove(str(file.parent))
    return module
