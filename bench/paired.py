"""Comparing sides that differ by a few percent.

The machine's speed drifts by more than that within a minute, and so does one start of a process from the next, with
where its memory lies. So sides are compared within each short round, and are started afresh several times.
"""

import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping

from .plan import Figures, Side
from .report import Peer


class Paired:
    """The figures of one workload, by side and name, round by round."""

    def __init__(self) -> None:
        self._values: dict[tuple[str, str], list[float]] = defaultdict(list)
        self._dice = random.Random(5)

    def take(self, rounds: int, sides: Mapping[str, Side], measure: Callable[[Side], Figures]) -> None:
        """Measures every side once in each round, in a new order."""
        for _ in range(rounds):
            for side in self._dice.sample(list(sides), len(sides)):
                for name, value in measure(sides[side]).items():
                    self._values[side, name].append(value)

    def median(self, side: str, name: str) -> float:
        return statistics.median(self._values[side, name])

    def peer(self, peer: str, of: str, name: str) -> Peer:
        rounds = zip(self._values[of, name], self._values[peer, name], strict=True)
        return Peer(peer, self.median(peer, name), statistics.median(ours / theirs for ours, theirs in rounds))
