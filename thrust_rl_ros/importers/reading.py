"""One reading of a policy's files: the contract that follows from one answer to each open question."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from thrust_rl_ros.contract.short_forms import ContractFile
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.importers import finalise
from thrust_rl_ros.importers.frameworks import contract_yaml
from thrust_rl_ros.importers.network.chain import Encoder, take_encoder
from thrust_rl_ros.importers.options import ImportOptions, Notes
from thrust_rl_ros.importers.questions import Answers, Question
from thrust_rl_ros.importers.registry import Importer
from thrust_rl_ros.importers.source import SourceFiles
from thrust_rl_ros.utils.errors import Key
from thrust_rl_ros.utils.yaml_io import TypedFile


@dataclass(frozen=True)
class Reading:
    """`model_names` are the robot's for the contract's joints."""

    spec: PolicySpec
    options: ImportOptions
    notes: Notes
    model_names: list[str]
    encoder: Encoder | None

    @property
    def asked(self) -> dict[Question, str]:
        """The questions that the user has not answered, each with its answer here."""
        return self.options.answers.asked

    @property
    def answers(self) -> dict[str, str]:
        """Those answers by their keys."""
        return {question.key: answer for question, answer in self.asked.items()}

    @cached_property
    def behaviour(self) -> str:
        """The contract as text, without what cannot differ or does not matter."""
        return self.spec.model_dump_json(exclude={"origin", "motion", "network"})

    def acts_like(self, other: "Reading") -> bool:
        """Return whether the two contracts are the same."""
        return self.behaviour == other.behaviour


class _TranslatedFile(TypedFile):
    """A framework's own file has other keys than the contract made from it, so only an override can be blamed."""

    def line(self, key: Key) -> None:
        return None


@dataclass(frozen=True)
class ContractReader:
    """An importer with its files and the user's flags: those of --set, --choose and --ignore."""

    importer: Importer
    files: SourceFiles
    options: ImportOptions
    changes: Sequence[str]
    given: Mapping[str, str]
    ignored: Sequence[str]

    @property
    def typed(self) -> TypedFile:
        """Where an error in the contract is to be looked for."""
        return (ContractFile if self._is_written else _TranslatedFile)(self.files.main, self.changes)

    def read(self, tried: Mapping[str, str]) -> Reading:
        """Return the reading with these answers, and the first to every other question."""
        options = replace(self.options, answers=Answers(self.given, tried), _used=set())
        keys_set = {change.partition("=")[0].strip() for change in self.changes}
        notes, is_own = Notes(keys_set, self.ignored), self.importer is contract_yaml
        contract = self.importer.read(self.files, options, notes)
        with self.typed.locating_errors():
            options.refuse_unused()
            encoder = take_encoder(contract, Path(self.files.main).parent)
            spec = finalise.with_changes(contract if is_own else finalise.without_repeats(contract), self.changes)
            if is_own and (earlier := self.files.earlier_policy):
                contract_yaml.note_edits(spec, earlier.spec, notes)
                spec = finalise.without_stale_statistics(spec, earlier.spec, notes)
            # A limit that the user wrote holds. Of any other and the model's, the tighter does.
            stated = {
                key
                for key, value in spec.limits
                if value and (self._is_written or {"limits", f"limits.{key}"} & keys_set)
            }
            spec, model_names = finalise.fitted_to_robot(spec, options, notes, stated)
        return Reading(spec, options, notes, model_names, encoder)

    @property
    def _is_written(self) -> bool:
        return self.importer is contract_yaml and self.files.main != self.files.network
