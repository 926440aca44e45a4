"""The table of importers. To add one, write a module in frameworks/ that is an `Importer`, and list it here.

The table names the modules and does not import them, so that `thrust-rl import --help` stays quick.
"""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

if TYPE_CHECKING:
    from thrust_rl_ros.importers.options import ImportOptions, Notes
    from thrust_rl_ros.importers.source import Candidate, SourceFiles


class Importer(Protocol):
    """A module that reads one framework's files. `NAME` is stored in the policy file as `origin.framework`."""

    NAME: str

    def claim(self, file: "Candidate") -> Path | list[Path] | None:
        """Return the network's path if `file` is the main file of one of this framework's policies, or else None.

        A file of several policies gives a list.
        """

    def read(self, source: "SourceFiles", options: "ImportOptions", notes: "Notes") -> dict[str, Any]:
        """Return the contract as plain data, and add to `notes` whatever had to be assumed.

        The keys are those of `PolicySpec`. `joint_names`, `default_position`, `action` and `observation` must be
        among them, and each observation term is a mapping. What the files leave open is asked of `options.answers`.
        """


@dataclass(frozen=True)
class Framework:
    """One line of the table of importers.

    Attributes:
        module: The importer's module in frameworks/.
        title: What the help and error messages call it.
        nearby: Glob patterns that lead from a network's folder to its main file. YAML in that folder is always found.
        has_two_main_files: Whether two files that claim one network are parts of one policy, and not two policies.
    """

    module: str
    title: str
    nearby: tuple[str, ...] = ()
    has_two_main_files: bool = False

    @property
    def importer(self) -> Importer:
        """The module, which is imported on first use."""
        return cast(Importer, importlib.import_module(f"thrust_rl_ros.importers.frameworks.{self.module}"))


_PARAMS = ("params/*.y*ml", "../params/*.y*ml")
_CONFIGS = (
    "*.json",
    "../../deploy_*/configs/*.y*ml",
    *(
        f"{'../' * up}{folder}*.y*ml"
        for up in range(4)
        for folder in ("", "c*f*g*/", "deploy*/c*f*g*/")
        if up < 3 or folder
    ),
)

# If several importers claim the same network, the earliest one reads it.
FRAMEWORKS = (
    Framework("contract_yaml", "any network with a contract in YAML", ("../*.y*ml",)),
    Framework("unitree_rl_lab", "unitree_rl_lab, unitree_rl_mjlab", _PARAMS),
    Framework("beyondmimic", "BeyondMimic"),
    Framework("mjlab", "mjlab"),
    Framework("isaac_lab", "Isaac Lab", (*_PARAMS, "../io_descriptors/*.y*ml", "../*.y*ml"), has_two_main_files=True),
    Framework("quadruped_ros2_control", "quadruped_ros2_control"),
    Framework("rl_sar", "rl_sar"),
    Framework("playground", "MuJoCo Playground"),
    Framework("legged_gym", "legged_gym, unitree_rl_gym and their forks", _CONFIGS, has_two_main_files=True),
)


def readable_formats() -> str:
    """Return all that can be imported, as a list for use in a sentence."""
    return ", ".join(sorted((framework.title for framework in FRAMEWORKS), key=str.lower))
