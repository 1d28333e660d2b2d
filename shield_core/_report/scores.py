"""Scores the results of a batch against their labels."""

import operator
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from pydantic import BaseModel

from shield_core._report.matching import Field, Match, Matcher
from shield_core._report.rows import Result, read_result
from shield_core._types import html
from shield_core._types.paths import pointer

_RESAMPLES = 1000
_SHOWN_FIELDS = 100
_HEADER = ("field", "right", "wrong", "missed", "invented", "precision", "recall", "f1")


@dataclass(frozen=True, slots=True)
class Score:
    """Counts of scalars. A null that was expected is not counted. A share of nothing is 0.

    Attributes:
        right: Given as expected.
        wrong: Given, where another value was expected.
        missed: Expected, but null or absent.
        invented: Given, where null or nothing was expected.
    """

    right: int = 0
    wrong: int = 0
    missed: int = 0
    invented: int = 0

    @property
    def precision(self) -> float:
        """The share of the given scalars that are right."""
        return _share(self.right, self.right + self.wrong + self.invented)

    @property
    def recall(self) -> float:
        """The share of the expected scalars that were given right."""
        return _share(self.right, _expected(self))

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        return _share(2 * self.right, 2 * (self.right + self.wrong) + self.missed + self.invented)


@dataclass(frozen=True, slots=True)
class Mistake:
    """One scalar that is wrong, missed or invented.

    Attributes:
        index: The position of the result in the batch.
        path: A JSON Pointer into the result. For an item that the result lacks, it has the label's index.
        got: None if the scalar was missed.
        expected: None if the scalar was invented.
    """

    index: int
    path: str
    got: Any
    expected: Any


@dataclass(frozen=True, repr=False)
class Evaluation:
    """What `evaluate` found. It prints as a table, and draws one in a notebook.

    Attributes:
        total: The score of all scalars.
        fields: A score for each path, with `*` for a list's index, as in `/lines/*/qty`.
        exact: How many results are wholly right.
        failed: How many results are errors. All that was expected of them is missed.
        mistakes: Each scalar that is wrong, missed or invented.
    """

    total: Score
    fields: dict[str, Score]
    exact: int
    failed: int
    mistakes: list[Mistake]
    _scores: list[Score]  # One for each result.
    _probabilities: list[tuple[float, bool]]  # Of each given scalar that has one, and whether it is right.

    def threshold(self, precision: float) -> float | None:
        """Return the lowest probability at which the scalars that are kept reach `precision`, or None.

        A scalar is kept if the probability in its evidence is at least that high. One that has no
        probability is never kept, so the results must be `include_raw` records with log probabilities.
        """
        if not 0 <= precision <= 1:
            raise ValueError(f"precision is a share from 0 to 1, such as 0.95, and not {precision!r}.")
        lowest, right, kept = None, 0, 0
        for probability, ties in groupby(sorted(self._probabilities, reverse=True), operator.itemgetter(0)):
            for _, is_right in ties:
                right, kept = right + is_right, kept + 1
            if right / kept >= precision:
                lowest = probability
        return lowest

    def compare(self, other: "Evaluation") -> tuple[float, float, float]:
        """Return this run's F1 less the other's, and the low and high ends of its 95% interval.

        Both runs must have the same labels in the same order. The interval comes from a seeded, paired
        bootstrap over the results. If it includes 0, the difference may be chance.
        """
        if not isinstance(other, Evaluation):
            raise TypeError(f"compare takes what evaluate returned, and not a {type(other).__name__}.")
        if list(map(_expected, self._scores)) != list(map(_expected, other._scores)):
            raise ValueError(
                "Two runs can be compared only on the same labels, in the same order. These runs have "
                f"{len(self._scores)} and {len(other._scores)} results, and their labels differ."
            )
        differences = sorted(map(operator.sub, _resampled_f1s(self._scores), _resampled_f1s(other._scores)))
        tail = _RESAMPLES // 40
        return self.total.f1 - other.total.f1, differences[tail], differences[-1 - tail]

    def _summary(self) -> str:
        summary = f"{self.exact} of {len(self._scores)} results are wholly right, and {self.failed} failed."
        hidden = len(self.fields) - _SHOWN_FIELDS
        return f"{summary} `fields` has {hidden:,} more paths." if hidden > 0 else summary

    def _rows(self) -> list[tuple[str, ...]]:
        shown = [*list(self.fields.items())[:_SHOWN_FIELDS], ("total", self.total)]
        return [
            (
                path or "(root)",
                *map(str, (score.right, score.wrong, score.missed, score.invented)),
                *(f"{share:.2f}" for share in (score.precision, score.recall, score.f1)),
            )
            for path, score in shown
        ]

    def __repr__(self) -> str:
        return f"{html.text_table(_HEADER, self._rows())}\n{self._summary()}"

    def _repr_html_(self) -> str:
        return f"{html.table(_HEADER, self._rows())}<div>{self._summary()}</div>"


def evaluate(
    results: Iterable[Any], expected: Iterable[Any], *, same: Callable[[Any, Any], object] | None = None
) -> Evaluation:
    """Score the results of a batch against their labels, scalar by scalar. It calls no model.

    The items of a list are paired one to one, in whichever order makes the most scalars right. Strings are
    compared without case or surrounding space. 1 equals 1.0, but neither True nor "1". NaN counts as null.

    Args:
        results: Values, `include_raw` records or exceptions, from this library or another.
        expected: One label for each result: a value, or plain data that has its fields' names or aliases.
        same: Replaces the test of whether two scalars are the same, and is called as `same(got, expected)`.
            It may be written for strings alone: other scalars that it cannot take get the usual test.
    """
    batch, labels = list(map(read_result, _listed(results, "results"))), _listed(expected, "expected")
    if len(batch) != len(labels):
        raise ValueError(
            f"There are {len(batch)} results and {len(labels)} expected values, but each result needs one. "
            "Keep a failed result in its place, as batch(..., return_exceptions=True) does."
        )
    if not (same is None or callable(same)):
        raise TypeError(f"same is a function of two scalars, and not a {type(same).__name__}.")
    root = Field()
    values = _as_data(root, [each.value for each in batch], "results")
    labels = _as_data(root, labels, "expected")
    trees = zip(map(root.to_tree, values), map(root.to_tree, labels), strict=True)
    return _evaluation(batch, (Matcher(same).matches(*pair) for pair in trees), root)


def _listed(batch: Any, name: str) -> list[Any]:
    if hasattr(batch, "columns"):  # Iterating over a DataFrame gives the names of its columns.
        raise TypeError(f'{name} must be a list. For a DataFrame, pass frame.to_dict("records").')
    if isinstance(batch, str | bytes | Mapping | Set | BaseModel) or not isinstance(batch, Iterable):
        raise TypeError(f"{name} must be a list with one entry for each input, not a {type(batch).__name__}.")
    return list(batch)


def _as_data(root: Field, values: list[Any], name: str) -> list[Any]:
    data = []
    for index, value in enumerate(values):
        try:
            data.append(root.to_data(value))
        except (TypeError, RecursionError) as error:
            cause = "it holds itself, or is nested too deeply" if isinstance(error, RecursionError) else error
            raise TypeError(
                f"{name}[{index}] is not plain data: {cause}. "
                "Use models, dataclasses, dicts, lists and scalars."
            ) from None
    return data


def _evaluation(batch: list[Result], matches: Iterable[Iterable[Match]], root: Field) -> Evaluation:
    """Count the matches of each result."""
    by_path: dict[str, Counter[str]] = defaultdict(Counter)
    mistakes, scores, probabilities, exact = [], [], [], 0
    for index, (result, own_matches) in enumerate(zip(batch, matches, strict=True)):
        rated = {root.locate(path): each.probability for path, each in result.evidence.items()}
        outcomes: Counter[str] = Counter()
        for match in own_matches:
            path, got, expected, is_right = match
            outcomes[match.outcome] += 1
            by_path[match.field][match.outcome] += 1
            if not is_right:
                mistakes.append(Mistake(index, pointer(path), got and got.value, expected and expected.value))
            if got and rated and (probability := rated.get(pointer(path))) is not None:
                probabilities.append((probability, is_right))
        scores.append(Score(**outcomes))
        exact += result.error is None and outcomes.keys() <= {"right"}
    total = Score(**sum(by_path.values(), Counter[str]()))
    fields = {path: Score(**outcomes) for path, outcomes in by_path.items()}
    failed = sum(result.error is not None for result in batch)
    return Evaluation(total, fields, exact, failed, mistakes, scores, probabilities)


def _resampled_f1s(scores: list[Score]) -> Iterator[float]:
    """Yield the F1 of each bootstrap sample. The seed is fixed, so two runs draw the same results."""
    rng = random.Random(0)
    # F1's numerator and denominator travel as one complex number, so that a sample is summed in one pass.
    terms = [complex(2 * s.right, s.right + s.wrong + s.invented + _expected(s)) for s in scores]
    for _ in range(_RESAMPLES):
        total = sum(rng.choices(terms, k=len(terms)))
        yield _share(total.real, total.imag)


def _expected(score: Score) -> int:
    return score.right + score.wrong + score.missed


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
