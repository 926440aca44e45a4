"""The facts that a policy's files leave open. An importer asks, and is run again for other answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from thrust_rl_ros.utils.errors import InputError, did_you_mean

T = TypeVar("T")


@dataclass(frozen=True)
class Question:
    """`key` is its name in --choose, and `about` its subject in a sentence.

    If it `has_usual` answer, that is the first, and holds unless another does better. With a wrong answer to one that
    `is_minor`, a robot mostly still stays up.
    """

    key: str
    about: str
    answers: tuple[str, ...]
    has_usual: bool
    is_minor: bool

    @property
    def flag(self) -> str:
        """How a user answers it."""
        return f"--choose {self.key}={'|'.join(self.answers)}"


class Answers:
    """Those that the user has `given`, and those being `tried`. `asked` has each other question with its answer."""

    def __init__(self, given: Mapping[str, str] | None = None, tried: Mapping[str, str] | None = None) -> None:
        self._given, self._tried = given or {}, tried or {}
        self.asked: dict[Question, str] = {}
        self._keys: set[str] = set()

    def choose(self, key: str, about: str, answers: Mapping[str, T], usual: bool = True, minor: bool = False) -> T:
        """Return the value of one answer. Answers with the same value count as one."""
        self._keys.add(key)
        if key in self._given:
            if self._given[key] not in answers:
                raise InputError(f"--choose {key}: that is no answer. {did_you_mean(self._given[key], answers)}")
            return answers[self._given[key]]
        values = list(answers.values())
        distinct = tuple(name for place, (name, value) in enumerate(answers.items()) if values.index(value) == place)
        answer = self._tried[key] if self._tried.get(key) in distinct else distinct[0]
        if len(distinct) > 1:
            self.asked[Question(key, about, distinct, usual, minor)] = answer
        return answers[answer]

    def refuse_unused(self) -> None:
        """A flag that changed nothing must not look as if it had."""
        for key in self._given.keys() - self._keys:
            advice = did_you_mean(key, self._keys) if self._keys else "Leave it out."
            raise InputError(f"--choose {key}: its files leave no such thing open. {advice}")
