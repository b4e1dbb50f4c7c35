"""An SVG chart of ratios to peers. It has its own background, to read the same on a dark page."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from .report import Row, figure

WIDTH, ROW_HEIGHT, TOP, BOTTOM = 900, 28, 92, 44
AXIS_LEFT, AXIS_RIGHT, RATIO_COLUMN = 470, 800, 880
TICKS = (0.01, 0.03, 0.1, 0.3, 1, 3)
INK, MUTED, GRID, MET, MISSED = "#1f2328", "#59636e", "#d8dee4", "#2f6fb5", "#d1771a"


def position(ratio: float) -> float:
    low, high = TICKS[0], TICKS[-1]
    share = math.log(min(max(ratio, low), high) / low) / math.log(high / low)
    return round(AXIS_LEFT + share * (AXIS_RIGHT - AXIS_LEFT), 1)


def text(x: float, y: float, words: str, style: str = "", fill: str = INK) -> str:
    return f'<text x="{x}" y="{y}" fill="{fill}" {style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, fill: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{height}" fill="{fill}"/>'


def heading() -> Iterator[str]:
    yield text(20, 32, "Lapse's cost as a share of its peer's", 'font-size="18" font-weight="600"')
    yield text(20, 54, "Left of 1× Lapse is ahead; right of it the peer is. The scale is logarithmic.", fill=MUTED)
    for x, width, fill, words in (
        (20, 14, MET, "target met"),
        (130, 14, MISSED, "target missed"),
        (262, 2, INK, "target"),
    ):
        yield box(x, 66, width, 13, fill) + text(x + width + 6, 77, words, fill=MUTED)


def axis(bottom: int) -> Iterator[str]:
    for tick in TICKS:
        yield box(position(tick), TOP, 1, bottom - TOP, MUTED if tick == 1 else GRID)
        yield text(position(tick), bottom + 18, f"{tick}×", 'text-anchor="middle"', MUTED)


def bar(row: Row, top: int) -> Iterator[str]:
    left, right = sorted((position(row.score), position(1)))
    yield text(20, top + 19, row.headline)
    yield text(AXIS_LEFT - 12, top + 19, row.peer.name if row.peer else "", 'text-anchor="end"', MUTED)
    yield box(left, top + 7, right - left, 14, MISSED if row.met is False else MET)
    if row.at_most is not None:
        yield box(position(row.at_most) - 1, top + 3, 2, 22, INK)
    yield text(RATIO_COLUMN, top + 19, f"{figure(row.score)}×", 'text-anchor="end" font-weight="600"')


def draw(rows: Sequence[Row]) -> str:
    bottom = TOP + ROW_HEIGHT * len(rows)
    height = bottom + BOTTOM
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="system-ui, sans-serif" font-size="13">',
        "<title>Lapse's cost as a share of its peer's</title>",
        box(0, 0, WIDTH, height, "#fff"),
        *heading(),
        *axis(bottom),
        *(part for number, row in enumerate(rows) for part in bar(row, TOP + ROW_HEIGHT * number)),
        "</svg>\n",
    ]
    return "\n".join(parts)
