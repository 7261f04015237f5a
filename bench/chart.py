"""Draws ratios as bars on a logarithmic axis, so that a loss is as long as an equal win."""

import math
from dataclasses import dataclass
from html import escape

from rows import Row

WIDTH, LINE, TOP = 760, 22, 58
LABELS_END, AXIS_START, AXIS_END, VALUES_END = 200, 220, 690, 745
AHEAD, BEHIND, INK, GRID = "#2b7bba", "#d9622b", "#24292f", "#d8dee4"


@dataclass(frozen=True)
class Bar:
    name: str
    ratio: float
    row: Row


def text(x: float, y: float, words: str, anchor: str = "start", weight: str = "normal") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" font-weight="{weight}">{escape(words)}</text>'


def upright(x: float, top: float, bottom: float, colour: str, width: int = 1) -> str:
    return f'<path d="M{x:.1f} {top}V{bottom}" stroke="{colour}" stroke-width="{width}"/>'


def draw(groups: dict[str, list[Bar]]) -> str:
    powers = [math.log2(value) for bars in groups.values() for bar in bars for value in (bar.ratio, bar.row.floor or 1)]
    low, high = min(math.floor(min(powers)), -1), max(math.ceil(max(powers)), 1)
    height = TOP + LINE * sum(len(bars) + 1 for bars in groups.values()) + LINE // 2

    def place(ratio: float) -> float:
        return AXIS_START + (math.log2(ratio) - low) / (high - low) * (AXIS_END - AXIS_START)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" height="{height}"'
        f' font-family="sans-serif" font-size="13" fill="{INK}">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        text(12, 22, "The fastest peer's time over tenon's. Right of 1, tenon is ahead; a tick marks the floor."),
    ]
    for power in range(low, high + 1):
        parts += [upright(place(2**power), TOP, height - 6, GRID if power else INK), text(place(2**power), TOP - 6, f"{2**power:g}", "middle")]
    y = TOP
    for title, bars in groups.items():
        parts.append(text(12, y + 16, title, weight="bold"))
        for bar in bars:
            y += LINE
            left, right = sorted((place(1), place(bar.ratio)))
            parts += [
                text(LABELS_END, y + 15, bar.name, "end"),
                f'<rect x="{left:.1f}" y="{y + 4}" width="{right - left:.1f}" height="14" fill="{AHEAD if bar.ratio >= 1 else BEHIND}"/>',
                text(VALUES_END, y + 15, f"{bar.ratio:.2f}", "end"),
            ]
            if bar.row.floor and not bar.row.pooled:
                parts.append(upright(place(bar.row.floor), y + 2, y + 20, INK, 3))
        y += LINE
    return "\n".join([*parts, "</svg>\n"])
