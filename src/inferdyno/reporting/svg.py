"""Plots as SVG. The page's style sheet colours them, so they follow its theme and print."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

from inferdyno.metrics.sketch import Series
from inferdyno.reporting.text import number, printable

_WIDTH, _HEIGHT = 440, 280
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 16, 12, 42
# A linear axis over a wider range than this would pile the low values on one line.
_LINEAR_RANGE = 12
_TIMELINE_WIDTH, _LANES_HEIGHT, _GAUGE_HEIGHT, _PANEL_GAP = 640, 130, 48, 22


class Dot(NamedTuple):
    x: float
    y: float
    # The class of its colour, and any of: hollow, ringed, small.
    style: str
    tip: str
    label: str = ""


class Stroke(NamedTuple):
    points: Series
    style: str
    tip: str = ""


class Rule(NamedTuple):
    """A limit, drawn across the plot."""

    axis: str
    value: float
    label: str


@dataclass(frozen=True)
class _Scale:
    ticks: list[float]
    start: float
    end: float
    log: bool = False

    def __call__(self, value: float) -> float:
        low, high, at = (
            math.log(each) if self.log else each for each in (self.ticks[0], self.ticks[-1], value)
        )
        share = (at - low) / (high - low) if high > low else 0.5
        return round(self.start + share * (self.end - self.start), 1)


def plot(
    titles: tuple[str, str],
    dots: Sequence[Dot] = (),
    strokes: Sequence[Stroke] = (),
    rules: Sequence[Rule] = (),
    x_ticks: Sequence[float] = (),
) -> str:
    """With `x_ticks`, that axis is logarithmic and marked at just those."""
    points = [each[:2] for each in dots] + [point for each in strokes for point in each.points]
    xs = [x for x, _ in points] + [rule.value for rule in rules if rule.axis == "x"]
    ys = [y for _, y in points] + [rule.value for rule in rules if rule.axis == "y"]
    right, bottom = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM
    x = _Scale(sorted(x_ticks), _LEFT + 8, right - 8, True) if x_ticks else _fit(xs, _LEFT, right)
    y = _fit(ys, bottom, _TOP)
    parts = [*_x_axis(x, bottom), *_y_axis(y, _LEFT, right)]
    parts.append(
        _text((_LEFT + right) / 2, _HEIGHT - 5, titles[0] + " (log)" * (x.log and not x_ticks))
    )
    turned = f"translate(12 {(_TOP + bottom) / 2}) rotate(-90)"
    parts.append(f'<g transform="{turned}">{_text(0, 0, titles[1] + " (log)" * y.log)}</g>')
    for axis, value, label in rules:
        across = f"M{x(value)} {_TOP}V{bottom}" if axis == "x" else f"M{_LEFT} {y(value)}H{right}"
        at = (x(value) - 4, bottom - 6) if axis == "x" else (right, max(_TOP - 2, y(value) - 4))
        parts += [f'<path class="rule" d="{across}"/>', _text(at[0], at[1], label, "end limit")]
    parts += [_stroke(each, x, y) for each in strokes]
    for dot in dots:
        left, top = x(dot.x), y(dot.y)
        radius = 2.5 if "small" in dot.style else 4
        if "ringed" in dot.style:
            parts.append(f'<circle class="ring {dot.style}" cx="{left}" cy="{top}" r="8"/>')
        parts.append(
            f'<circle class="dot {dot.style}" cx="{left}" cy="{top}" r="{radius}">'
            f"<title>{_escaped(dot.tip)}</title></circle>"
        )
    parts += _labels([(x(dot.x), y(dot.y), dot.label) for dot in dots if dot.label])
    return _svg(_WIDTH, _HEIGHT, f"{titles[1]} against {titles[0]}", parts)


def timeline(
    requests: Sequence[tuple[float, float, float, bool]], gauges: dict[str, dict[str, Series]]
) -> str:
    """A bar for each request, above a panel for each gauge. A gauge has series by their style."""
    right = _TIMELINE_WIDTH - _RIGHT
    x = _fit([0, *(ended for _, _, ended, _ in requests)], _LEFT, right)
    lane = _LANES_HEIGHT / max(12, len(requests))
    bars = {"waits": "", "decodes": "", "fails": ""}
    for place, (sent, first, ended, ok) in enumerate(requests):
        top = round(_PANEL_GAP + lane * (place + 0.5), 1)
        spans = (
            {"waits": (sent, first), "decodes": (first, ended)} if ok else {"fails": (sent, ended)}
        )
        for kind, (start, end) in spans.items():
            bars[kind] += f"M{x(start):g} {top:g}H{max(x(end), x(start) + 0.5):g}"
    parts = [_text(_LEFT, _PANEL_GAP - 8, "requests", "start")]
    parts += [
        f'<path class="{k}" stroke-width="{0.8 * lane:.1f}" d="{d}"/>' for k, d in bars.items()
    ]
    bottom = _PANEL_GAP + lane * len(requests)
    for title, series in gauges.items():
        top, bottom = bottom + _PANEL_GAP, bottom + _PANEL_GAP + _GAUGE_HEIGHT
        highest = 100 if "%" in title else max(1, *(v for own in series.values() for _, v in own))
        y = _Scale([0, math.ceil(highest)], bottom, top)
        parts += [_text(_LEFT, top - 6, title, "start"), *_y_axis(y, _LEFT, right)]
        for style, points in series.items():
            shown = [(at, value) for at, value in points if 0 <= at <= x.ticks[-1]]
            parts.append(_stroke(Stroke(shown * 2 if len(shown) == 1 else shown, style), x, y))
    parts += [*_x_axis(x, bottom + 4), _text((_LEFT + right) / 2, bottom + 38, "seconds")]
    return _svg(_TIMELINE_WIDTH, bottom + 44, "Requests and server load over time", parts)


def _fit(values: list[float], start: float, end: float) -> _Scale:
    low, high = min(values), max(values) or 1
    if low > 0 and high / low > _LINEAR_RANGE:
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        steps = [m * 10.0**p for p in powers for m in ((1, 3) if len(powers) < 5 else (1,))]
        first, last = (
            max(s for s in steps if s <= low * 1.001),
            min(s for s in steps if s >= high * 0.999),
        )
        return _Scale([s for s in steps if first <= s <= last], start, end, log=True)
    unit = 10.0 ** math.floor(math.log10(high / 5))
    step = next(m * unit for m in (1, 2, 2.5, 5, 10) if high / (m * unit) <= 5.001)
    return _Scale([n * step for n in range(math.ceil(high / step - 1e-9) + 1)], start, end)


def _x_axis(x: _Scale, bottom: float) -> list[str]:
    parts, last = [f'<path class="axis" d="M{_LEFT} {bottom:g}H{x.end}"/>'], -math.inf
    for tick in x.ticks:
        if x(tick) - last > 26:
            parts.append(_text(last := x(tick), bottom + 16, _tick(tick)))
    return parts


def _y_axis(y: _Scale, left: float, right: float) -> list[str]:
    lines = "".join(f"M{left} {y(tick)}H{right}" for tick in y.ticks)
    labels = (_text(left - 6, y(tick) + 4, _tick(tick), "end") for tick in y.ticks)
    return [f'<path class="grid" d="{lines}"/>', *labels]


def _labels(wanted: list[tuple[float, float, str]]) -> list[str]:
    """Those that would overlap an earlier one are left to their tooltips."""
    placed: list[tuple[float, float, float]] = []
    parts = []
    for x, y, text in wanted:
        width = 6.2 * len(text)
        left, top = min(max(x - width / 2, _LEFT), _WIDTH - width), y - 11 if y > 26 else y + 19
        if not any(abs(top - t) < 12 and left < b and a < left + width for a, b, t in placed):
            placed.append((left, left + width, top))
            parts.append(_text(left, top, text, "start name"))
    return parts


def _tick(value: float) -> str:
    return f"{value / 1000:g}k" if value >= 10_000 else f"{value:,.4g}" if value else number(value)


def _stroke(stroke: Stroke, x: _Scale, y: _Scale) -> str:
    path = " ".join(f"{x(a):g},{y(b):g}" for a, b in stroke.points)
    tip = f"<title>{_escaped(stroke.tip)}</title>" if stroke.tip else ""
    return f'<polyline class="{stroke.style}" points="{path}">{tip}</polyline>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    styled = f' class="{style}"' if style else ""
    return f'<text x="{x:.0f}" y="{y:.0f}"{styled}>{_escaped(text)}</text>'


def _svg(width: float, height: float, label: str, parts: Iterable[str]) -> str:
    opening = f'<svg viewBox="0 0 {width} {height:.0f}" role="img" aria-label="{_escaped(label)}">'
    return f"{opening}{''.join(parts)}</svg>"


def _escaped(text: str) -> str:
    return escape(printable(text))
