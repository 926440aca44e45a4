"""Terms, rewards, terminations and metrics that other packages provide."""

import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from thrust_rl_ros.utils.errors import InputError, did_you_mean, one_line


def installed(kinds: str) -> set[str]:
    """Return the names in the entry point group thrust_rl_ros.`kinds`."""
    return _names(kinds, tuple(sys.path))


@cache
def _names(kinds: str, search_path: tuple[str, ...]) -> set[str]:
    """Reading every package's entry points takes longer than building a term."""
    return entry_points(group=f"thrust_rl_ros.{kinds}").names


def load_plugin(kinds: str, name: str, built_in: Iterable[str] = (), other_way: str = "") -> Any:
    """Return what is listed under `name` in the entry point group thrust_rl_ros.`kinds`.

    Only entry points are looked up: a policy file must not be able to name a module to import. `other_way` is
    advice on what else would provide it.
    """
    group, kind = f"thrust_rl_ros.{kinds}", kinds.removesuffix("s")
    providers = {point.value: point for point in entry_points(group=group, name=name)}
    if not providers:
        known = [*built_in, *installed(kinds)]
        advice = f"{other_way}, or install" if other_way else "install"
        raise InputError(
            f"unknown {kind} '{name}'. {did_you_mean(name, known) + ' ' if known else ''}"
            f"If it is your own, {advice} the package that lists it under the entry point group {group}."
        )
    if len(providers) > 1:
        raise InputError(f"both {' and '.join(sorted(providers))} provide this {kind}. Uninstall one.")
    [(provider, point)] = providers.items()
    try:
        return point.load()
    except Exception as error:
        raise InputError(f"{provider} could not be loaded: {one_line(error)}. Correct it.") from error
