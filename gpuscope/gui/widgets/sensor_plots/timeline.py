"""The one time range, crosshair and selection that all plots share."""

import math
import time
from datetime import datetime

from PySide6.QtCore import QObject, Signal

from gpuscope.model.units import duration

SPANS_S = (60, 300, 900, 3600, 6 * 3600, 86_400, 3 * 86_400, 7 * 86_400)
_MIN_SPAN_S = 2.0
_TICK_STEPS_S = (
    1,
    2,
    5,
    10,
    15,
    20,
    30,
    60,
    120,
    300,
    600,
    900,
    1200,
    1800,
    3600,
    7200,
    10_800,
    21_600,
    43_200,
    86_400,
)
_RELATIVE_UP_TO_S = 900


class Timeline(QObject):
    moved = Signal()
    cursor_moved = Signal()
    selected = Signal()
    """A selection was finished or cleared."""

    def __init__(self) -> None:
        super().__init__()
        self.span_s: float = SPANS_S[0]
        self.end: float | None = None
        """None follows the present."""
        self.bounds: tuple[float, float] | None = None
        """A recording's first and last moment."""
        self.has_clock = True
        self.now = time.time()
        self.cursor: float | None = None
        self.selection: tuple[float, float] | None = None

    @property
    def right(self) -> float:
        return self.now if self.end is None else self.end

    @property
    def left(self) -> float:
        return self.right - self.span_s

    @property
    def has_still_axis(self) -> bool:
        """Whether the ticks are in seconds ago."""
        return self.end is None and self.span_s <= _RELATIVE_UP_TO_S

    def fit(self, start: float, end: float, *, has_clock: bool = True) -> None:
        """Shows exactly this, and lets nothing outside it be shown."""
        self.bounds, self.has_clock = (start, max(end, start + _MIN_SPAN_S)), has_clock
        self.cursor = None
        self.show(math.inf, self.bounds[1])
        self.select(None)

    def follow(self, span_s: float) -> None:
        self.bounds, self.has_clock, self.cursor, self.now = None, True, None, time.time()
        self.show(span_s, None)

    def show(self, span_s: float, end: float | None) -> None:
        if self.bounds:
            first, last = self.bounds
            self.span_s = min(max(span_s, _MIN_SPAN_S), last - first)
            self.end = min(max(last if end is None else end, first + self.span_s), last)
        else:
            self.span_s = min(max(span_s, SPANS_S[0]), SPANS_S[-1])
            self.end = None if end is None or end >= self.now else max(end, self.span_s)
        self.moved.emit()

    def zoom(self, steps: int, about: float | None = None) -> None:
        """In by so many steps, or out where negative. The moment `about` stays where it is."""
        if self.bounds:
            span_s = self.span_s / 2**steps
        else:
            place = min(range(len(SPANS_S)), key=lambda place: abs(SPANS_S[place] - self.span_s))
            span_s = SPANS_S[min(max(place - steps, 0), len(SPANS_S) - 1)]
        about = self.right if about is None else about
        behind = (self.right - about) / self.span_s
        stays_live = self.end is None and (steps < 0 or behind < 0.15)
        self.show(span_s, None if stays_live else about + behind * span_s)

    def pan(self, share: float) -> None:
        self.show(self.span_s, self.right + share * self.span_s)

    def move_cursor(self, moment: float | None) -> None:
        self.cursor = None if moment is None else min(max(moment, self.left), self.right)
        self.cursor_moved.emit()

    def select(self, between: tuple[float, float] | None, *, finished: bool = True) -> None:
        self.selection = (min(between), max(between)) if between and between[0] != between[1] else None
        self.cursor_moved.emit()
        if finished:
            self.selected.emit()

    def time_text(self, moment: float) -> str:
        if not self.has_clock and self.bounds:
            return f"{moment - self.bounds[0]:.1f} s"
        day = "" if datetime.fromtimestamp(max(moment, 0)).date() == datetime.now().date() else "%a %d %b "
        return time.strftime(f"{day}%H:%M:%S", time.localtime(max(moment, 0)))

    def ticks(self, most: int) -> list[tuple[float, str]]:
        """In seconds from the right edge. While following the present they stand still, which is far cheaper."""
        fewest_s = self.span_s / max(most, 2)
        step = next((step for step in _TICK_STEPS_S if step >= fewest_s), math.ceil(fewest_s / 86_400) * 86_400)
        if step > 0.8 * self.span_s:
            # One label alone would leave the axis with no scale.
            step = max((finer for finer in _TICK_STEPS_S if finer < step), default=step)
        if self.has_still_axis:
            return [(-ago, f"−{duration(ago)}" if ago else "now") for ago in range(0, int(self.span_s) + 1, step)]
        if self.has_clock:
            origin: float = -time.localtime(max(self.right, 0)).tm_gmtoff
        else:
            origin = self.bounds[0] if self.bounds else 0
        first, last = math.ceil((self.left - origin) / step), math.floor((self.right - origin) / step)
        moments = [origin + number * step for number in range(first, last + 1)]
        form = (
            "%a %d" if step >= 86_400 else "%a %H:%M" if self.span_s > 86_400 else "%H:%M" if step >= 60 else "%H:%M:%S"
        )
        return [
            (
                at - self.right,
                time.strftime(form, time.localtime(max(at, 0))) if self.has_clock else duration(at - origin),
            )
            for at in moments
        ]
