"""The devices as cards, grouped by host: on the left of the window, and in the small view."""

import time
from itertools import pairwise

import numpy as np
from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QPointF, QRect, QRectF, QSignalBlocker, QSize, Qt
from PySide6.QtGui import QColor, QFontMetrics, QHelpEvent, QPainter, QPaintEvent, QPen, QPolygonF, QRegion, QShowEvent
from PySide6.QtWidgets import (
    QAbstractItemView,
    QListWidget,
    QListWidgetItem,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QToolTip,
    QWidget,
)

from gpuscope.gui.services.feed import Feed
from gpuscope.gui.widgets.layouts import on_screen
from gpuscope.gui.widgets.tables.delegates import ItemOption
from gpuscope.gui.widgets.text import font, plain_tip
from gpuscope.gui.widgets.theme import theme
from gpuscope.model.devices import Device
from gpuscope.reports.blocks import Tone

_Index = QModelIndex | QPersistentModelIndex
_ID = Qt.ItemDataRole.UserRole
_SPARK_S, _SPARK_POINTS, _SPARK_MIN_WIDTH = 60.0, 60, 32
_PAD, _GAP = 10, 6
_ROOMY_UP_TO = 6


class _CardPainter(QStyledItemDelegate):
    """One painter for all the cards: with sixteen hosts, a widget each would be hundreds."""

    def __init__(self, feed: Feed, parent: QWidget) -> None:
        super().__init__(parent)
        self._feed = feed
        self.figures_only = False
        """Whether the rest of each card is on the screen already."""
        self._fonts = font("heading"), font("small")
        self._line = QFontMetrics(self._fonts[1]).height() + 2
        self._figures_width = QFontMetrics(self._fonts[1]).horizontalAdvance("100% · 100 °F · 100 W")

    def sizeHint(self, option: QStyleOptionViewItem, index: _Index) -> QSize:
        pad = 16 if len(self._feed.listed) <= _ROOMY_UP_TO else 8
        return QSize(0, 3 * self._line + pad + _GAP + 2 if index.data(_ID) else self._line + 8)

    def helpEvent(
        self, event: QHelpEvent, view: QAbstractItemView, option: QStyleOptionViewItem, index: _Index
    ) -> bool:
        if reading := self._feed.readings.get(index.data(_ID)):
            QToolTip.showText(
                event.globalPos(), plain_tip(f"{reading.device.name}\n{reading.diagnosis.sentence}"), view
            )
        return bool(reading)

    def figures_line(self, card: QRect) -> QRect:
        """The middle one of a card's three lines, which is all that changes at most readings."""
        top = card.top() + (card.height() - _GAP - self._line) // 2
        return QRect(card.left() + _PAD - 1, top, card.width() - 2 * _PAD + 2, self._line)

    def paint(self, painter: QPainter, option: ItemOption, index: _Index) -> None:
        card, state, device_id = option.rect, option.state, index.data(_ID)
        device = next((device for device in self._feed.listed if device.id == device_id), None)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setFont(self._fonts[1])
        if device is None:
            self._draw_text(painter, QRectF(card).adjusted(4, 0, 0, 0), index.data(), "muted")
        else:
            colors, chosen = theme().colors, bool(state & QStyle.StateFlag.State_Selected)
            fill, line = QColor(colors.selection if chosen else colors.card), self.figures_line(card)
            figures, color = QRectF(line).adjusted(1.5, 0, -1.5, 0), QColor(self._feed.color(device))
            if self.figures_only:
                painter.fillRect(card, fill)  # Clipped to the line, which at 125% may end inside a pixel.
            else:
                focused = chosen and state & QStyle.StateFlag.State_HasFocus
                painter.setPen(QPen(QColor(colors.text if focused else colors.accent if chosen else colors.border), 1))
                painter.setBrush(fill)
                painter.drawRoundedRect(QRectF(card).adjusted(0.5, 0.5, -0.5, -_GAP - 0.5), 8, 8)
                self._draw_name_and_state(painter, figures, device, color)
            self._draw_figures(painter, figures, device, color)
        painter.restore()

    def _draw_name_and_state(self, painter: QPainter, figures: QRectF, device: Device, color: QColor) -> None:
        name, state = figures.translated(0, -self._line), figures.translated(0, self._line)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(color)
        painter.drawEllipse(QPointF(name.left() + 4, name.center().y()), 4, 4)
        painter.setFont(self._fonts[0])
        label = "CPU" if device.kind == "cpu" else str(device.index or 0)
        if painter.fontMetrics().horizontalAdvance(f"{label}  {device.short_name}") > name.width() - 14:
            painter.setFont(self._fonts[1])
        self._draw_text(painter, name.adjusted(14, 0, 0, 0), f"{label}  {device.short_name}", "")
        painter.setFont(self._fonts[1])
        if reading := self._feed.readings.get(device.id):
            found = reading.diagnosis
            self._draw_text(painter, state, "Paused" if self._feed.paused else found.title, found.tone or "muted")

    def _draw_figures(self, painter: QPainter, figures: QRectF, device: Device, color: QColor) -> None:
        feed = self._feed
        reading, units = feed.readings.get(device.id), feed.preferences.units
        if reading is None:
            return
        metrics, live = reading.sample.metrics, reading.sample.is_live and not feed.paused
        others = [name for name in ("temperature_c", "power_w", "memory_used_bytes") if metrics.get(name) is not None]
        texts = [units.text(name, metrics.get(name)) for name in ("utilization_pct", *others[:2])]
        spark = figures.adjusted(min(self._figures_width + 4, figures.width() - _SPARK_MIN_WIDTH), 5, 0, -1)
        figures.setRight(spark.left())
        self._draw_text(painter, figures, " · ".join(texts), "" if live else "muted")
        self._draw_sparkline(painter, spark, device, color)

    def _draw_sparkline(self, painter: QPainter, box: QRectF, device: Device, color: QColor) -> None:
        now = time.time()
        track = self._feed.recent(device, now - _SPARK_S)
        painter.setPen(QPen(QColor(theme().colors.border), 1))
        painter.drawLine(box.bottomLeft(), box.bottomRight())
        painter.setPen(QPen(color, 1))
        x = box.right() - (now - track.time) * (box.width() / _SPARK_S)
        y = box.bottom() - track.column("utilization_pct") * (box.height() / 100)
        step = max(len(x) // _SPARK_POINTS, 1)
        for first, end in pairwise([0, *track.gaps.nonzero()[0].tolist(), len(x)]):
            rows = first + np.isfinite(y[first:end]).nonzero()[0][::-step]
            painter.drawPolyline(QPolygonF(list(map(QPointF, x[rows].tolist(), y[rows].tolist()))))

    def _draw_text(self, painter: QPainter, box: QRectF, text: str, tone: Tone) -> None:
        painter.setPen(QColor(theme().tone(tone)))
        shortened = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, int(box.width()))
        painter.drawText(box, Qt.AlignmentFlag.AlignVCenter, shortened)


class DeviceList(QListWidget):
    def __init__(self, feed: Feed) -> None:
        super().__init__()
        self._feed = feed
        self.setObjectName("devices")
        self.setAccessibleName("Devices")
        self._painter = _CardPainter(feed, self)
        self._states: object = None
        self._figures = QRegion()
        """The lines of figures that wait to be painted."""
        self.setItemDelegate(self._painter)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        self.currentItemChanged.connect(self._choose)
        feed.devices_changed.connect(self._rebuild)
        feed.selected.connect(self._select_current)
        feed.updated.connect(self._refresh)
        self._rebuild()

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def paintEvent(self, event: QPaintEvent) -> None:
        self._painter.figures_only = event.region().subtracted(self._figures).isEmpty()
        self._figures = QRegion()
        super().paintEvent(event)

    def _cards(self) -> list[QListWidgetItem]:
        return [item for item in map(self.item, range(self.count())) if item.data(_ID)]

    def _rebuild(self) -> None:
        groups: dict[str, list[Device]] = {}
        for device in self._feed.listed:
            groups.setdefault("Replay" if device.replay else device.host or "This machine", []).append(device)
        with QSignalBlocker(self):
            self.clear()
            for host, devices in groups.items():
                QListWidgetItem(host, self).setFlags(Qt.ItemFlag.NoItemFlags)
                for device in devices:
                    QListWidgetItem(f"{device.title} {device.short_name}", self).setData(_ID, device.id)
        self._select_current()

    def _select_current(self) -> None:
        device = self._feed.device
        for item in self._cards():
            if device and item.data(_ID) == device.id:
                with QSignalBlocker(self):
                    self.setCurrentItem(item)

    def _choose(self, item: QListWidgetItem | None) -> None:
        if item and item.data(_ID):
            self._feed.select(item.data(_ID))

    def _refresh(self) -> None:
        if on_screen(self):
            self._update_cards()
            if (
                self.hasFocus()
                and (item := self.currentItem())
                and (reading := self._feed.readings.get(item.data(_ID)))
            ):
                item.setData(Qt.ItemDataRole.AccessibleDescriptionRole, reading.diagnosis.title)

    def _update_cards(self) -> None:
        feed, viewport = self._feed, self.viewport()
        states = feed.paused, {key: (found.title, found.tone) for key, (_, _, found) in feed.readings.items()}
        self._figures = QRegion()
        if states != self._states:
            self._states = states
            viewport.update()
            return
        for card in filter(viewport.rect().intersects, map(self.visualItemRect, self._cards())):
            # Its top row is blank, and may share pixels with the name.
            self._figures += self._painter.figures_line(card).adjusted(0, 1, 0, 0)
        viewport.update(self._figures)
