"""Figures, their targets, and Markdown tables of them."""

import math
from dataclasses import dataclass
from typing import NamedTuple


class Peer(NamedTuple):
    name: str
    value: float
    paired_ratio: float | None = None
    """The median of each round's ratio, where that was taken."""


@dataclass(frozen=True)
class Row:
    """A target bounds the ratio to the peer or, if there is none, the value itself."""

    measure: str
    value: float
    unit: str
    peer: Peer | None = None
    at_most: float | None = None
    at_least: float | None = None
    headline: str = ""
    """The row's label in the chart, if it belongs there."""

    @property
    def score(self) -> float:
        return (self.peer.paired_ratio or self.value / self.peer.value) if self.peer else self.value

    @property
    def met(self) -> bool | None:
        if self.at_most is not None:
            return self.score <= self.at_most
        return None if self.at_least is None else self.score >= self.at_least

    def cells(self) -> list[str]:
        bounds = (("≤", self.at_most), ("≥", self.at_least))
        unit = "×" if self.peer else f" {self.unit}"
        return [
            self.measure,
            f"{figure(self.value)} {self.unit}",
            f"{self.peer.name}: {figure(self.peer.value)} {self.unit}" if self.peer else "",
            f"{figure(self.score)}×" if self.peer else "",
            "".join(f"{sign} {round(bound, 3):,g}{unit}" for sign, bound in bounds if bound is not None),
            {True: "yes", False: "**no**", None: ""}[self.met],
        ]


@dataclass(frozen=True)
class Table:
    title: str
    method: str
    rows: list[Row]

    def markdown(self) -> str:
        lines = [["measure", "Lapse", "beside", "ratio", "target", "met"], *(row.cells() for row in self.rows)]
        filled = [column for column in zip(*lines, strict=True) if any(column[1:])]
        header, *body = zip(*filled, strict=True)
        grid = "".join(f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *body))
        return f"### {self.title}\n\n{self.method}\n\n{grid}"


def figure(value: float) -> str:
    """Three significant digits, and no exponent."""
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{min(max(decimals, 0), 3)}f}"
