"""One sensor's plot: curves, a dashed limit, shaded bands, the crosshair and the selection.

It is painted directly: pyqtgraph takes longer to import than the rest of the page, and more CPU for each frame.
"""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QByteArray, QDataStream, QEvent, QLineF, QPointF, QRect, QRectF, Qt
from PySide6.QtGui import (
    QColor,
    QFontMetrics,
    QMouseEvent,
    QPainter,
    QPainterPath,
    QPaintEvent,
    QPen,
    QResizeEvent,
    QTransform,
    QWheelEvent,
)
from PySide6.QtWidgets import QSizePolicy, QWidget

from gpuscope.gui.widgets.sensor_plots.curves import Band
from gpuscope.gui.widgets.sensor_plots.timeline import Timeline
from gpuscope.gui.widgets.text import font
from gpuscope.gui.widgets.theme import faded, theme
from gpuscope.model.recording import Values
from gpuscope.reports.render.ticks import round_step

Line = tuple[Values, Values, QColor]
_DRAG_PIXELS = 4
_TICK_PIXELS = 80
_WHEEL_STEP = 120
_TOP, _RIGHT, _LABEL_GAP, _BAR = 7, 2, 5, 3
_PATH_ELEMENT = np.dtype([("joined", ">i4"), ("x", ">f8"), ("y", ">f8")])


class _Frame(NamedTuple):
    """All that the axes depend on."""

    width: int
    height: int
    span_s: float
    ticks: Sequence[tuple[float, str]]
    levels: Sequence[float]
    top: float


def line_path(x: Values, y: Values) -> QPainterPath:
    """NaN breaks the line. Qt's serial form of a path takes all the points in one call."""
    known = np.isfinite(y)
    elements = np.zeros(len(y), _PATH_ELEMENT)
    elements["joined"][1:], elements["x"], elements["y"] = known[:-1], x, y
    elements, path = elements[known], QPainterPath()
    if len(elements):
        serial = QByteArray(struct.pack(">i", len(elements)) + elements.tobytes() + bytes(8))
        QDataStream(serial) >> path
    return path


class SensorPlot(QWidget):
    """Drag to select, drag with the right button or Shift to move, and turn the wheel to zoom."""

    def __init__(self, timeline: Timeline) -> None:
        super().__init__()
        self.lines: Sequence[Line] = ()
        self.area = QRect()
        """Inside the axes."""
        self._timeline = timeline
        self._paths: Sequence[tuple[QPainterPath, QColor]] = ()
        self._bands: Sequence[Band] = ()
        self._limit: float | None = None
        self._message = ""
        self._right, self._highest = 0.0, 1.0
        self._headroom = 0
        """Pixels above the highest level, for the names of benchmarks."""
        self._frame: _Frame | None = None
        self._still_scale: object = None
        """What the frame was made for, while the time axis stands still."""
        self._to_pixels = QTransform()
        self._grid_lines: list[QLineF] = []
        self._pressed: tuple[float, float] | None = None
        self._turned = 0
        self._font = font("small")
        self._metrics = QFontMetrics(self._font)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setMouseTracking(True)
        self.setMinimumSize(120, 48)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)

    def draw(
        self, lines: Sequence[Line], bands: Sequence[Band], limit: float | None, min_top: float, message: str
    ) -> None:
        """The last line is drawn on top."""
        self.lines, self._paths = lines, [(line_path(x, y), color) for x, y, color in lines]
        self._bands, self._limit, self._message, self._right = bands, limit, message, self._timeline.right
        self._highest = max(limit or 0, min_top, *(float(np.fmax.reduce(y, initial=0)) for _, y, _ in lines))
        self._headroom = self.fontMetrics().height() + 2 if any(band.kind == "benchmark" for band in bands) else 0
        scale = self._highest, self._headroom, self._timeline.span_s
        if scale != self._still_scale or not self._timeline.has_still_axis:
            self._set_frame()
        self._still_scale = scale if self._timeline.has_still_axis else None
        self.redraw_cursor()

    def redraw_cursor(self) -> None:
        self.update(self.area)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._set_frame()

    def _set_frame(self) -> None:
        width, height, text_height = self.width(), self.height(), self._metrics.height()
        step = round_step(self._highest, 5 if height > 130 else 4 if height > 100 else 3 if height > 70 else 1)
        levels = [step * number for number in range(math.ceil(self._highest / step - 1e-9) + 1)]
        inside = height - _TOP - text_height - _LABEL_GAP
        top = levels[-1] * max(1.03, 1 / (1 - self._headroom / max(inside, 60)))
        frame = _Frame(width, height, self._timeline.span_s, self._timeline.ticks(width // _TICK_PIXELS), levels, top)
        if frame != self._frame:
            left = self._metrics.horizontalAdvance("0,000") + 2 * _LABEL_GAP
            self._frame, self.area = frame, QRect(left, _TOP, width - left - _RIGHT, inside)
            # Zero stands a little above the time axis, so that a line along it can be seen.
            across, up = (self.area.width() - 1) / frame.span_s, inside / (top + top / 80)
            self._to_pixels = QTransform(across, 0, 0, -up, self.area.right(), _TOP + top * up)
            self._grid_lines = [self._level(value) for value in levels[1:]]
            self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        colors = theme().colors
        with QPainter(self) as painter:
            painter.fillRect(event.rect(), QColor(colors.card))
            painter.setFont(self._font)
            if self._frame and not self.area.contains(event.rect()):
                self._draw_axes(painter, self._frame)
            painter.setClipRect(self.area)
            self._draw_backdrop(painter)
            self._draw_marks(painter)
            if self._paths:
                self._draw_front(painter, *self._paths[-1])
            self._name_causes(painter)

    def _draw_axes(self, painter: QPainter, frame: _Frame) -> None:
        colors, metrics, area = theme().colors, self._metrics, self.area
        painter.setPen(QPen(QColor(colors.border), 0))
        painter.drawLine(area.left(), area.bottom() + 1, area.right(), area.bottom() + 1)
        painter.setPen(QColor(colors.muted))
        for value in frame.levels:
            text = f"{value:,g}" if value < 1e4 else f"{value / 1e3:g}k"
            left: float = area.left() - _LABEL_GAP - metrics.horizontalAdvance(text)
            painter.drawText(QPointF(left, self._level(value).y1() + metrics.capHeight() / 2), text)
        for seconds, text in frame.ticks:
            # A label that would overhang the end of the axis is moved in.
            width = metrics.horizontalAdvance(text)
            left = min(self._to_pixels.map(QPointF(seconds, 0)).x() - width / 2, area.right() - width)
            painter.drawText(QPointF(max(left, 0), area.bottom() + _LABEL_GAP + metrics.ascent()), text)

    def _draw_backdrop(self, painter: QPainter) -> None:
        painter.setPen(QPen(QColor(theme().colors.grid), 0))
        painter.drawLines(self._grid_lines)
        for band in self._bands:
            self._draw_band(painter, band, self._across(band.start, band.end))
        for path, color in self._paths[:-1]:
            painter.setPen(QPen(color, 0))
            painter.drawPath(self._to_pixels.map(path))

    def _draw_marks(self, painter: QPainter) -> None:
        colors = theme().colors
        if self._limit:
            painter.setPen(QPen(QColor(colors.muted), 0, Qt.PenStyle.DashLine))
            painter.drawLine(self._level(self._limit))
        if selection := self._timeline.selection:
            selected = self._across(*selection)
            painter.fillRect(selected, faded(colors.accent, 0.09))
            painter.setPen(QPen(faded(colors.accent, 0.5), 0))
            painter.drawLine(selected.topLeft(), selected.bottomLeft())
            painter.drawLine(selected.topRight(), selected.bottomRight())
        if (cursor := self._timeline.cursor) is not None:
            line = self._across(cursor, cursor)
            painter.setPen(QPen(QColor(colors.muted), 0))
            painter.drawLine(line.topLeft(), line.bottomLeft())
        if self._message:
            painter.setPen(colors.muted)
            painter.drawText(self.area, Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap, self._message)

    def _draw_front(self, painter: QPainter, path: QPainterPath, color: QColor) -> None:
        """On a dense screen one pixel is a hair. Drawing it thrice, a pixel apart, is cheaper than a wider pen."""
        ratio, path = self.devicePixelRatioF(), self._to_pixels.map(path)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(QPen(color, 0))
        painter.drawPath(path)
        for across, down in ((1, 0), (0, 1)) if ratio >= 1.5 else ():
            painter.drawPath(path.translated(across / ratio, down / ratio))

    def _draw_band(self, painter: QPainter, band: Band, box: QRectF) -> None:
        color = theme().tone(band.tone or "muted")
        shaded = box.adjusted(0, self._headroom if band.tone else box.height() - _BAR, 0, 0)
        if band.kind == "xid":
            shaded.setLeft(shaded.right() - 2)
        painter.fillRect(shaded, faded(color, band.opacity))
        if band.kind == "benchmark":
            room, metrics = box.adjusted(3, 0, -1, -1), painter.fontMetrics()
            painter.setPen(QPen(QColor(color), 0))
            painter.drawLine(box.topLeft(), box.topLeft() + QPointF(0, metrics.height()))
            label = metrics.elidedText(band.label, Qt.TextElideMode.ElideRight, int(room.width()))
            painter.drawText(room, Qt.AlignmentFlag.AlignTop, label if len(label) > 3 else "")

    def _name_causes(self, painter: QPainter) -> None:
        """Each cause once, at the end of its latest band, however narrow. Trouble comes first where room is short."""
        latest = {band.label: band for band in self._bands if band.kind in ("throttling", "xid")}
        if not latest:
            return
        metrics, area = self._metrics, self.area
        baseline = area.bottom() - _BAR - metrics.descent()
        most = max(area.height() // (2 * metrics.height()), 1)
        if area.height() < 3 * metrics.height():
            # The words would lie on the curve. The line under the plots names a grey bar.
            latest = {label: band for label, band in latest.items() if band.tone}
        for band in sorted(latest.values(), key=lambda band: not band.tone)[:most]:
            left = self._across(band.start, band.end).right() - metrics.horizontalAdvance(band.label) - _LABEL_GAP
            painter.setPen(theme().tone(band.tone or "muted"))
            painter.drawText(QPointF(max(left, area.left()), baseline), band.label)
            baseline -= metrics.height()

    def _across(self, start: float, end: float) -> QRectF:
        area, per_second = self.area, self._to_pixels.m11()
        first, last = area.left(), area.right()
        left, right = (min(max(last + (at - self._right) * per_second, first), last) for at in (start, end))
        return QRectF(left, _TOP, right - left, area.height())

    def _level(self, value: float) -> QLineF:
        y = self._to_pixels.map(QPointF(0, value)).y()
        return QLineF(self.area.left(), y, self.area.right(), y)

    def _moment(self, place: QPointF) -> float:
        seconds = (place.x() - self.area.right()) / self._to_pixels.m11()
        return min(max(self._timeline.right + seconds, self._timeline.left), self._timeline.right)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._pressed = (event.position().x(), self._moment(event.position()))

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        timeline, x, moment = self._timeline, event.position().x(), self._moment(event.position())
        if self._pressed and _moves(event.buttons(), event):
            timeline.pan((self._pressed[0] - x) / self.area.width())
            self._pressed = (x, moment)
        elif self._pressed and abs(x - self._pressed[0]) >= _DRAG_PIXELS:
            timeline.select((self._pressed[1], moment), finished=False)
        timeline.move_cursor(moment)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        pressed, self._pressed = self._pressed, None
        if pressed and not _moves(event.button(), event):
            dragged = abs(event.position().x() - pressed[0]) >= _DRAG_PIXELS
            self._timeline.select((pressed[1], self._moment(event.position())) if dragged else None)

    def wheelEvent(self, event: QWheelEvent) -> None:
        # A touchpad turns by fractions of a step.
        self._turned += event.angleDelta().y()
        if steps := int(self._turned / _WHEEL_STEP):
            self._turned = 0
            self._timeline.zoom(steps, self._moment(event.position()))

    def leaveEvent(self, event: QEvent) -> None:
        self._timeline.move_cursor(None)


def _moves(buttons: Qt.MouseButton, event: QMouseEvent) -> bool:
    return buttons != Qt.MouseButton.LeftButton or bool(event.modifiers() & Qt.KeyboardModifier.ShiftModifier)
