"""A device's readings cut down to what a plot's pixels can show, with every peak and gap kept."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from gpuscope.model.recording import Track, Values
from gpuscope.model.sensors import SENSORS
from gpuscope.reports.blocks import Tone
from gpuscope.reports.devices import THROTTLE_TONES

_HELD_SENSORS = {
    "throttle_power_pct": ("power_w", "power_instant_w", "sm_clock_mhz"),
    "throttle_target_pct": ("temperature_c", "sm_clock_mhz"),
}
"""Throttling that is normal is marked only on the plots of what it holds."""
_JOIN_PIXELS = 3


class Band(NamedTuple):
    start: float
    end: float
    label: str
    tone: Tone
    opacity: float
    kind: Literal["benchmark", "phase", "throttling", "xid"]
    """A benchmark is named above the plot, and throttling or an Xid at its foot. A phase is named under the crosshair.

    Throttling with no tone is normal, and is a thin bar along the foot where trouble shades the plot.
    """
    sensors: Sequence[str] = ()
    """The plots that show it. None named is all."""


def _steps(values: Values) -> Values:
    """From each value's predecessor, and infinite for the first. It takes a fraction of the time of `np.diff`."""
    return values - np.concatenate(([-math.inf], values[:-1]))


class Curves:
    """`tracks` are one device's, in order of time: what history gave, and then what came since."""

    def __init__(self, tracks: Sequence[Track], left: float, right: float, pixels: int) -> None:
        self.device = tracks[-1].device
        # One row beyond each edge, so that the line reaches it.
        self._parts = [
            (
                track,
                slice(max(int(track.time.searchsorted(left)) - 1, 0), int(track.time.searchsorted(right)) + 1),
            )
            for track in tracks
        ]
        self._downsampled = any(track.low for track in tracks)
        self._time = np.concatenate([track.time[rows] for track, rows in self._parts])
        self._seconds = np.concatenate([track.seconds[rows] for track, rows in self._parts])
        self._pixel_s = (right - left) / max(pixels, 1)
        self._columns: dict[tuple[str, str], Values] = {}
        self._starts = _steps(self._time // self._pixel_s).nonzero()[0]
        if not len(self._starts):
            return
        breaks = (_steps(self._time) > 2 * self._seconds)[self._starts]
        first, last = self._time[self._starts], np.maximum.reduceat(self._time, self._starts)
        # Each pixel has up to three points: a break, and the two ends of its stroke.
        drawn = np.array([breaks, breaks | (last > first) | self._downsampled, breaks | True])
        # The first pixel needs no break before it.
        drawn[0, 0] = False
        self._pixels, self._kinds = drawn.T.nonzero()
        # A reading alone between two gaps still gets a pixel.
        self._x = np.array([first, first - breaks * self._pixel_s, last])[self._kinds, self._pixels] - right
        self._breaks = self._kinds == 0

    def has(self, name: str) -> bool:
        return not np.isnan(self._column(name, "metrics")).all()

    def points(self, name: str) -> tuple[Values, Values]:
        """Seconds from the right edge, and the lowest and highest value of each pixel. NaN breaks the line."""
        if not len(self._starts):
            return np.empty(0), np.empty(0)
        means = self._column(name, "metrics")
        if len(self._starts) == len(means) and not self._downsampled:
            # As in a short range, no pixel has more than one reading.
            return self._x, np.where(self._breaks, math.nan, means[self._pixels])
        low = np.fmin.reduceat(self._column(name, "low") if self._downsampled else means, self._starts)
        high = np.fmax.reduceat(self._column(name, "high") if self._downsampled else means, self._starts)
        # Drawn upwards, a pixel in which the reading fell would show a dip and a spike that never were.
        fell = means[self._starts] > means[np.append(self._starts[1:], len(means)) - 1]
        ends = [low * math.nan, np.where(fell, high, low), np.where(fell, low, high)]
        return self._x, np.array(ends)[self._kinds, self._pixels]

    def value_at(self, name: str, moment: float) -> float | None:
        if not len(self._time):
            return None
        row = min(int(np.searchsorted(self._time, moment)), len(self._time) - 1)
        near = -self._pixel_s <= self._time[row] - moment <= self._seconds[row] + self._pixel_s
        value = float(self._column(name, "metrics")[row])
        return value if near and not math.isnan(value) else None

    def throttling(self) -> list[Band]:
        bands: list[Band] = []
        for name, tone in THROTTLE_TONES.items():
            held = self._column(name, "metrics") > 0
            ends = self._time[held]
            if not len(ends):
                continue
            starts = ends - np.maximum(self._seconds[held], self._pixel_s)
            cuts = np.flatnonzero(starts[1:] - ends[:-1] > _JOIN_PIXELS * self._pixel_s)
            opacity, sensors = 0.13 if tone else 0.45, _HELD_SENSORS.get(name, ())
            for start, end in zip(starts[[0, *cuts + 1]].tolist(), ends[[*cuts, -1]].tolist(), strict=True):
                bands.append(Band(start, end, SENSORS[name].label, tone, opacity, "throttling", sensors))
        return bands

    def _column(self, name: str, part: str) -> Values:
        if (name, part) not in self._columns:
            pieces = []
            for track, rows in self._parts:
                values = getattr(track, part).get(name, track.metrics.get(name))
                pieces.append(track.time[rows] * math.nan if values is None else values[rows])
            self._columns[name, part] = np.concatenate(pieces)
        return self._columns[name, part]
