"""Six cards, each a sensor's readout above its plot."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QColor, QFocusEvent, QFontMetrics, QKeyEvent, QPalette, QResizeEvent
from PySide6.QtWidgets import QGridLayout, QMenu, QSizePolicy, QWidget

from gpuscope.gui.widgets.card import Card
from gpuscope.gui.widgets.layouts import FixedLine
from gpuscope.gui.widgets.sensor_plots.curves import Band, Curves
from gpuscope.gui.widgets.sensor_plots.plot import SensorPlot
from gpuscope.gui.widgets.sensor_plots.timeline import Timeline
from gpuscope.gui.widgets.text import Label, button, font, plain_tip
from gpuscope.gui.widgets.theme import faded, theme
from gpuscope.model.devices import Device, Sample
from gpuscope.model.recording import Recording, Stats, Track
from gpuscope.model.sensors import CORE, ENGINE_COLUMNS, SENSORS, TRACKED
from gpuscope.monitor.preferences import Units
from gpuscope.reports.devices import limit_of, why_missing

_DEFAULT_SENSORS = (
    *("utilization_pct", "busiest_core_pct", "memory_used_bytes", "power_w", "temperature_c", "sm_clock_mhz"),
    *("tensor_activity_pct", "hotspot_temperature_c", "fan_pct", "memory_controller_pct", "memory_clock_mhz"),
    "memory_temperature_c",
)
_CPU_SENSORS = ("utilization_pct", "busiest_core_pct", "memory_used_bytes", "temperature_c", "sm_clock_mhz")
_SHARED_MEMORY = "shared_memory_used_bytes"
_LEAST_TOPS = {"%": 100, "°C": 100, "°F": 200}
"""Scaled to itself, a cool hotspot would run along the top of its plot."""
_CARDS = 6
_CARD_WIDTH_LINES, _CARD_HEIGHT_LINES = 21, 7
_KEY_STEP = 1 / 60
KEYS_HELP = (
    "Left and Right move the crosshair, and with Shift they select. Plus and minus zoom. "
    "Page Up and Page Down move in time."
)


@dataclass
class Scene:
    """What the grid shows."""

    device: Device
    tracks: Sequence[Sequence[Track]]
    """For each device, its tracks in order of time. The one in front is last."""
    colors: Sequence[str]
    units: Units
    sample: Sample | None = None
    """The live reading, where there is one."""
    phases: Sequence[Band] = ()
    stats: Mapping[str, Stats] = field(default_factory=dict)
    """Of the selection, or of all that is shown."""


def recording_scene(recording: Recording, front: Track, units: Units) -> Scene:
    """One of its devices in front, and behind it the others of its kind."""
    tracks = [*(t for t in recording.tracks if t is not front and t.device.kind == front.device.kind), front]
    colors = [theme().series(track.device.index or 0) for track in tracks]
    return Scene(front.device, [[track] for track in tracks], colors, units)


class SensorCard(Card):
    picked = Signal(str)

    def __init__(self, timeline: Timeline) -> None:
        super().__init__()
        self.name = ""
        self.offered: Sequence[str] = ()
        self.kind = "gpu"
        self.vendor: str | None = None
        self._tip = ""
        self.picker = button("", self._offer, flat=True)
        self.picker.setObjectName("sensor_picker")
        self.picker.setFont(font("small"))
        self._fonts = [(face, QFontMetrics(face)) for face in (font("value"), font("heading"), font(""))]
        self._font = self._fonts[0][0]
        self._fitted: object = None
        self.readout = Label(role="value", elide=True)
        self.figures = Label(role="small", tone="muted", elide=True)
        self.plot = SensorPlot(timeline)
        for label in (self.readout, self.figures):
            label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
            label.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.header.addWidget(self.picker)
        self.header.addWidget(FixedLine(self.readout, QPalette.ColorRole.Base), 1)
        self.body.setContentsMargins(6, 6, 10, 6)
        self.body.setSpacing(0)
        self.body.addWidget(self.figures)
        self.body.addWidget(self.plot, 1)

    def show_sensor(self, name: str, kind: str, vendor: str | None) -> None:
        if (name, kind, vendor) != (self.name, self.kind, self.vendor):
            self.name, self.kind, self.vendor = name, kind, vendor
            label = SENSORS[name].label_for(kind, vendor)
            self.picker.setText(f"{label} ▾")
            self.picker.setAccessibleName(f"{label}: choose another sensor")
            self.picker.setToolTip(plain_tip(SENSORS[name].help_for(vendor)))
            self.plot.setAccessibleName(f"Plot of {label}")
            self.setAccessibleName(label)

    def show_readout(self, text: str, bare: str) -> None:
        """Where `text` is too wide it shows `bare`, and in smaller type where that is too."""
        room = self.readout.width()
        if (text, bare, room) == self._fitted:
            return
        self._fitted = text, bare, room
        choices = [(text, *self._fonts[0]), *((bare, *each) for each in self._fonts)]
        text, face, _ = next(((t, f, m) for t, f, m in choices if m.horizontalAdvance(t) < room), choices[-1])
        if face is not self._font:
            self._font = face
            self.readout.setFont(face)
        self.readout.setText(text)

    def explain(self, tip: str) -> None:
        if tip != self._tip:
            self._tip = tip
            self.readout.setToolTip(plain_tip(tip))

    def _offer(self) -> None:
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        menu.setToolTipsVisible(True)
        for name in self.offered:
            action = menu.addAction(SENSORS[name].label_for(self.kind, self.vendor))
            action.setToolTip(plain_tip(SENSORS[name].help_for(self.vendor)))
            action.triggered.connect(lambda _=False, name=name: self.picked.emit(name))
        menu.popup(self.picker.mapToGlobal(self.picker.rect().bottomLeft()))


class PlotGrid(QWidget):
    rearranged = Signal()
    """A card was given another sensor, or the plots changed size: draw again."""

    def __init__(self, timeline: Timeline, chosen: Mapping[str, Sequence[str]]) -> None:
        """`chosen` holds, for GPUs and for CPUs, the sensors that the user picked for the cards."""
        super().__init__()
        self.chosen = {kind: [name for name in names if name in TRACKED][:_CARDS] for kind, names in chosen.items()}
        self.bands: Sequence[Band] = ()
        self.cards = [SensorCard(timeline) for _ in range(_CARDS)]
        self._timeline = timeline
        self._shown: list[SensorCard] = []
        self._columns = 0
        self._scene: Scene | None = None
        self._front: Curves | None = None
        self._anchor: float | None = None
        self._waiting: list[Callable[[], None]] = []
        self._draw_timer = QTimer(self, singleShot=True, interval=1)
        self._draw_timer.timeout.connect(self._draw_next)
        self._layout = QGridLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._layout.setSpacing(8)
        self.setMinimumSize(400, 200)  # Not its layout's, since it has fewer rows when it is low.
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setAccessibleName("Plots")
        self.setAccessibleDescription(KEYS_HELP)
        for card in self.cards:
            card.setParent(self)
            card.hide()
            card.picked.connect(lambda name, card=card: self._pick(card, name))
        timeline.cursor_moved.connect(self._redraw_cursor)
        theme().changed.connect(self._restyle)

    @property
    def drawing(self) -> bool:
        return bool(self._waiting)

    def draw(self, scene: Scene, *, staggered: bool = False) -> None:
        """`staggered` gives each plot its own turn of the event loop, so that input need not wait for all six."""
        timeline, pixels = self._timeline, max(self.width() // self._most_columns() - 64, 100)
        curves = [Curves(tracks, timeline.left, timeline.right, pixels) for tracks in scene.tracks]
        self._scene, self._front = scene, curves[-1]
        self.bands = [*scene.phases, *self._front.throttling()]
        self._arrange(scene, self._front)
        colors = [*(faded(color, 0.35) for color in scene.colors[:-1]), QColor(scene.colors[-1])]

        def draw_card(card: SensorCard) -> None:
            factor, offset, unit = scene.units.scale(card.name)
            points = [each.points(card.name) for each in curves]
            lines = [(x, y * factor + offset, color) for (x, y), color in zip(points, colors, strict=True)]
            limit = self._limit(card.name)
            message = "" if curves[-1].has(card.name) else self._why_empty(card.name)
            bands = [band for band in self.bands if card.name in band.sensors or not band.sensors]
            card.plot.draw(lines, bands, limit and limit * factor + offset, _LEAST_TOPS.get(unit, 1), message)

        self._waiting = [partial(draw_card, card) for card in self._shown]
        while self._waiting and not staggered:
            self._waiting.pop(0)()
        self._draw_next()
        self.show_readouts(scene.sample)

    def _draw_next(self) -> None:
        if self._waiting:
            self._waiting.pop(0)()
            self._draw_timer.start()

    def show_readouts(self, sample: Sample | None) -> None:
        """The headers alone, which is all that changes from one second to the next in a long range."""
        scene, cursor = self._scene, self._timeline.cursor
        if scene is None or self._front is None:
            return
        scene.sample = sample
        for card in self._shown:
            name, stats = card.name, scene.stats.get(card.name)
            if cursor is not None:
                value = self._front.value_at(name, cursor)
            else:
                value = sample.metrics.get(name) if sample else stats.mean if stats else None
            bare = scene.units.text(name, value)
            text = scene.units.text(name, value, None if name == "temperature_c" else self._limit(name))
            if not sample and cursor is None and value is not None:
                text = f"mean {bare}"
            card.show_readout(text, bare)  # The dashed line still shows the limit, and the figures below name the mean.
            card.readout.set_tone("muted" if value is None or (sample and not sample.is_live) else "")
            card.explain(why_missing(name, sample) if sample and value is None else SENSORS[name].help_for(card.vendor))
            digits = [scene.units.digits(name, v) for v in (stats.min, stats.mean, stats.max)] if stats else []
            card.figures.setText("min {} · mean {} · max {}".format(*digits) if stats else "")
            card.figures.setVisible(bool(scene.stats))

    def _limit(self, name: str) -> float | None:
        assert self._scene
        power_limit = self._scene.sample.metrics.get("power_limit_w") if self._scene.sample else None
        if stats := self._scene.stats.get("power_limit_w"):
            power_limit = power_limit or stats.max
        return limit_of(name, self._scene.device, {"power_limit_w": power_limit})

    def _why_empty(self, name: str) -> str:
        sample = self._scene and self._scene.sample
        return (
            why_missing(name, sample) if sample and sample.metrics.get(name) is None else "No readings in this range."
        )

    def _arrange(self, scene: Scene, front: Curves) -> None:
        kind, metrics = scene.device.kind, scene.sample.metrics if scene.sample else {}
        names = self.chosen.get(kind)
        if not names:
            present = (name for name in _DEFAULT_SENSORS if metrics.get(name) is not None or front.has(name))
            known = list(islice(present, _CARDS))
            if scene.sample and kind == "cpu":
                # Its utilization is missing only until the second reading.
                known = [name for name in _CPU_SENSORS if name in known or name.endswith("_pct")]
            elif scene.device.is_wddm and not scene.device.is_integrated and front.has(_SHARED_MEMORY):
                # Beside VRAM, since a spill shows only here.
                known.insert(2, _SHARED_MEMORY)
            names = known[:_CARDS] or list(CORE[:_CARDS])
        offered = (
            _CPU_SENSORS
            if kind == "cpu"
            else [n for n in TRACKED if n not in ("busiest_core_pct", *ENGINE_COLUMNS) and "throttle" not in n]
        )
        for card, name in zip(self.cards, names, strict=False):
            card.show_sensor(name, kind, scene.device.vendor)
            card.offered = offered
        columns = min(3 if len(names) > 4 else 2 if len(names) > 1 else 1, self._most_columns())
        if (len(names), columns) != (len(self._shown), self._columns):
            self._shown, self._columns = self.cards[: len(names)], columns
            for place, card in enumerate(self.cards):
                self._layout.removeWidget(card)
                if card in self._shown:
                    self._layout.addWidget(card, *divmod(place, columns))
                card.setVisible(card in self._shown)
            for column in range(3):
                self._layout.setColumnStretch(column, int(column < columns))
            for row in range(3):
                self._layout.setRowStretch(row, int(row * columns < len(names)))
            self._layout.activate()

    def _most_columns(self) -> int:
        """Three where each still has room for its readout, or where three rows would not fit."""
        line = self.fontMetrics().height()
        return 3 if self.width() >= 3 * _CARD_WIDTH_LINES * line or self.height() < 3 * _CARD_HEIGHT_LINES * line else 2

    def _pick(self, picker: SensorCard, name: str) -> None:
        self.chosen[picker.kind] = [name if card is picker else card.name for card in self._shown]
        self.rearranged.emit()

    def _redraw_cursor(self) -> None:
        for card in self._shown:
            card.plot.redraw_cursor()
        self.show_readouts(self._scene.sample if self._scene else None)

    def _restyle(self) -> None:
        for card in self.cards:
            card.plot.update()
        self.rearranged.emit()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.rearranged.emit()

    def focusInEvent(self, event: QFocusEvent) -> None:
        if event.reason() in (Qt.FocusReason.TabFocusReason, Qt.FocusReason.BacktabFocusReason):
            self._timeline.move_cursor(self._timeline.right - self._timeline.span_s / 2)

    def focusOutEvent(self, event: QFocusEvent) -> None:
        self._timeline.move_cursor(None)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        timeline, key = self._timeline, Qt.Key(event.key())
        if key in (Qt.Key.Key_Left, Qt.Key.Key_Right):
            start = timeline.right if timeline.cursor is None else timeline.cursor
            timeline.move_cursor(start + timeline.span_s * _KEY_STEP * (-1 if key == Qt.Key.Key_Left else 1))
            if event.modifiers() & Qt.KeyboardModifier.ShiftModifier and timeline.cursor is not None:
                self._anchor = start if self._anchor is None or timeline.selection is None else self._anchor
                timeline.select((self._anchor, timeline.cursor))
            else:
                self._anchor = None
        elif key in (Qt.Key.Key_Plus, Qt.Key.Key_Equal, Qt.Key.Key_Minus):
            timeline.zoom(-1 if key == Qt.Key.Key_Minus else 1, timeline.cursor)
        elif key in (Qt.Key.Key_PageUp, Qt.Key.Key_PageDown):
            timeline.pan(-0.5 if key == Qt.Key.Key_PageUp else 0.5)
        elif key == Qt.Key.Key_End:
            timeline.show(timeline.span_s, None)
        elif key == Qt.Key.Key_Escape and (timeline.selection or timeline.cursor is not None):
            timeline.move_cursor(None)
            timeline.select(None)
        else:
            super().keyPressEvent(event)
