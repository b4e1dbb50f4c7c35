"""How often and at what size things are measured."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

Side = TypeVar("Side")
Figures = Mapping[str, float]


class BrokenRun(Exception):
    """The work was not done as intended, so its figures would mean nothing."""


def require(condition: bool, complaint: str) -> None:
    if not condition:
        raise BrokenRun(complaint)


@dataclass(frozen=True)
class Plan:
    rounds: int
    quick: bool

    def size(self, usual: int) -> int:
        return usual // 10 if self.quick else usual

    def medians(self, sides: Iterable[Side], measure: Callable[[Side], Figures]) -> dict[Side, Figures]:
        """Measures every side in turn, round after round, so that a slow minute is slow for all of them."""
        samples: dict[Side, dict[str, list[float]]] = {side: defaultdict(list) for side in sides}
        for _ in range(self.rounds):
            for side, figures in samples.items():
                for name, value in measure(side).items():
                    figures[name].append(value)
        return {
            side: {name: statistics.median(values) for name, values in figures.items()}
            for side, figures in samples.items()
        }


def percentile(values: Iterable[float], percent: int) -> float:
    ordered = sorted(values)
    return ordered[len(ordered) * percent // 100]
