"""Lets the simulator choose among the readings of a policy's files."""

import heapq
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from thrust_rl_ros.importers.questions import Question
from thrust_rl_ros.importers.reading import Reading
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import OnProgress

if TYPE_CHECKING:
    from thrust_rl_ros.workflows.check.screening import Screening

# In seconds of simulation, so that a slow computer comes to the same result.
_BUDGET, _COST_OF_A_START = 400.0, 1.0
_SHARE_FOR_MAJOR = 0.7
_PLAINLY_CLOSER, _LEAST_GAIN = 2.0, 0.08
_HOPEFULS = 3
_NEARLY = 0.45  # Less than the error of a robot that stands still.

_Answers = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class TriedAnswers:
    """How the robot did with each answer to one question, the others being as chosen."""

    question: Question
    chosen: str
    results: dict[str, str]
    is_decided: bool


@dataclass(frozen=True)
class Decision:
    """The reading to take, and why."""

    reading: Reading
    evidence: list[TriedAnswers] = field(default_factory=list)

    def findings(self) -> list[str]:
        """Return a sentence for each question that the simulator has settled."""
        return [
            f"For {each.question.about}, the robot walks plainly best with {each.question.key}={each.chosen}."
            for each in self.evidence
            if each.is_decided
        ]

    def assumptions(self) -> list[str]:
        """Return one for each that it has not. An importer words a major one itself, unless it was tried."""
        decided = {each.question for each in self.evidence if each.is_decided}
        return [
            f"For {question.about}, '{answer}' is taken as the usual; else give {question.flag}."
            for question, answer in self.reading.asked.items()
            if question not in decided and question.has_usual and (self.evidence or question.is_minor)
        ]


def undecided(first: Reading, read: Callable[[Mapping[str, str]], Reading], why: str) -> Decision:
    """Take the usual answers, or refuse if a question has none. `why` says what keeps the simulator from deciding."""
    for question in (question for question in first.asked if not question.has_usual):
        others = (_reading(read, {question.key: answer}) for answer in question.answers[1:])
        if any(other and not other.acts_like(first) for other in others):
            raise InputError(f"its files leave {question.about} open, {why}. Give {question.flag}.")
    return Decision(first)


def decide(
    first: Reading,
    read: Callable[[Mapping[str, str]], Reading],
    screen: Callable[[Reading], "Screening"],
    on_progress: OnProgress,
) -> Decision:
    """Take the reading that plainly walks best, with the usual answer wherever none does plainly better."""
    search = _Search(first, read, screen, on_progress)
    best = search.first_that_walks()
    if best is None:
        why = f"and the robot walks with none of the {search.tried} readings that were tried{search.closest()}"
        return undecided(first, read, why)
    best = search.improved(best)
    evidence = [search.evidence(best, question) for question in best.asked]
    for each in evidence:
        if not each.is_decided and not (each.question.has_usual and each.chosen == each.question.answers[0]):
            results = "".join(f"\n  {answer}: {result}" for answer, result in each.results.items())
            raise InputError(
                f"its files leave {each.question.about} open, and the simulator cannot tell which is right. "
                f"Give {each.question.flag}.{results}"
            )
    return Decision(best, [each for each in evidence if len(each.results) > 1])


def _reading(read: Callable[[Mapping[str, str]], Reading], answers: Mapping[str, str]) -> Reading | None:
    try:
        return read(answers)
    except InputError:  # These answers do not fit the files or the network.
        return None


def _is_plainly_better(one: "Screening", other: "Screening") -> bool:
    return one.walks and (not other.walks or other.error > max(_PLAINLY_CLOSER * one.error, one.error + _LEAST_GAIN))


class _Search:
    def __init__(
        self,
        first: Reading,
        read: Callable[[Mapping[str, str]], Reading],
        screen: Callable[[Reading], "Screening"],
        on_progress: OnProgress,
    ) -> None:
        self._first, self._read, self._screen, self._on_progress = first, read, screen, on_progress
        self._readings: dict[_Answers, Reading | None] = {_key(first.answers): first}
        self._results: dict[str, Screening] = {}
        self._spent = 0.0

    @property
    def tried(self) -> int:
        return len(self._results)

    def first_that_walks(self) -> Reading | None:
        """Go through the major answers from the likeliest on. Then vary the minor ones of those that came closest."""
        queue, seen = [(0, _key(self._first.answers))], {_key(self._first.answers)}
        screened = []
        while queue and self._spent < _SHARE_FOR_MAJOR * _BUDGET:
            rank, answers = heapq.heappop(queue)
            if (reading := self._get(dict(answers))) is None:
                continue
            if self._result(reading).walks:
                return reading
            screened.append(reading)
            # A robot that stays up but goes wrong may lack only a minor answer.
            if (reading is self._first or self._result(reading).error < _NEARLY) and (found := self._minor(reading, 1)):
                return found
            for question, answer in reading.asked.items():
                following = question.answers[question.answers.index(answer) + 1 :][:1]
                key = _key(reading.answers | {question.key: following[0]}) if following else answers
                if not question.is_minor and key not in seen:
                    seen.add(key)
                    heapq.heappush(queue, (rank + 1, key))
        hopefuls = sorted(screened, key=self._badness)[:_HOPEFULS]
        return next(filter(None, (self._minor(reading, 2) for reading in hopefuls)), None)

    def closest(self) -> str:
        """Return a remark on the reading that nearly walked, or nothing."""
        tried = [each for each in self._readings.values() if each and each.behaviour in self._results]
        best = min(tried, key=self._badness)
        answers = ", ".join(
            f"{question.key}={answer}"
            for question, answer in best.asked.items()
            if not question.has_usual or answer != question.answers[0]
        )
        return f" (it came closest with {answers}: {self._result(best)})" if self._result(best).error < _NEARLY else ""

    def improved(self, best: Reading) -> Reading:
        """Change one answer at a time while that does plainly better, or gets back to the usual at no loss."""
        visited = {best.behaviour}
        while True:
            result, steps = self._result(best), []
            for question in best.asked:
                for answer, other in self._others(best, question):
                    is_usual = question.has_usual and answer == question.answers[0]
                    theirs = self._result(other)
                    is_no_loss = is_usual and theirs.walks and not _is_plainly_better(result, theirs)
                    if other.behaviour not in visited and (is_no_loss or _is_plainly_better(theirs, result)):
                        steps.append(other)
            if not steps:
                return best
            best = min(steps, key=self._badness)
            visited.add(best.behaviour)

    def evidence(self, best: Reading, question: Question) -> TriedAnswers:
        result = self._result(best)
        others = {answer: self._result(other) for answer, other in self._others(best, question)}
        results = {best.asked[question]: str(result)} | {answer: str(theirs) for answer, theirs in others.items()}
        is_decided = all(_is_plainly_better(result, theirs) for theirs in others.values())
        return TriedAnswers(question, best.asked[question], results, is_decided)

    def _minor(self, reading: Reading, changes: int) -> Reading | None:
        """Return the reading with up to this many minor answers changed, if it then walks."""
        for _ in range(changes):
            minor = [question for question in reading.asked if question.is_minor and self._spent < _BUDGET]
            others = [other for question in minor for _, other in self._others(reading, question)]
            reading = min([reading, *others], key=self._badness)
            if self._result(reading).walks:
                return reading
        return None

    def _others(self, reading: Reading, question: Question) -> Iterator[tuple[str, Reading]]:
        """An answer that --set has overruled makes no other reading."""
        for answer in question.answers:
            other = self._get(reading.answers | {question.key: answer})
            if other and not other.acts_like(reading):
                yield answer, other

    def _get(self, answers: dict[str, str]) -> Reading | None:
        if _key(answers) not in self._readings:
            self._readings[_key(answers)] = _reading(self._read, answers)
        return self._readings[_key(answers)]

    def _result(self, reading: Reading) -> "Screening":
        if reading.behaviour not in self._results:
            self._on_progress(self._spent / _BUDGET, f"trying reading {self.tried + 1} of its files")
            self._results[reading.behaviour] = result = self._screen(reading)
            self._spent += _COST_OF_A_START + result.seconds
        return self._results[reading.behaviour]

    def _badness(self, reading: Reading) -> tuple[bool, float, float]:
        result = self._result(reading)
        return not result.walks, result.error, -result.seconds


def _key(answers: Mapping[str, str]) -> _Answers:
    return tuple(sorted(answers.items()))
