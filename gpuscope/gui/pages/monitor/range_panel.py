"""Beside the plots: a selected range's totals, and buttons to export or save it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtGui import QPixmap
from PySide6.QtWidgets import QDialog, QGridLayout, QInputDialog, QWidget

from gpuscope.gui.pages.monitor.plot_data import SUMMARY_ROWS, Reader
from gpuscope.gui.services.context import Context
from gpuscope.gui.services.stores import with_store
from gpuscope.gui.widgets.card import Card
from gpuscope.gui.widgets.dialogs import close_dialog, save_path, write_png
from gpuscope.gui.widgets.layouts import STRETCH, ScrollArea, column
from gpuscope.gui.widgets.text import Label, button, plain_tip
from gpuscope.model.recording import Recording
from gpuscope.model.units import DASH
from gpuscope.reports.blocks import Block, Cell
from gpuscope.reports.ranges import TOTALS, summary_blocks
from gpuscope.store.atomic import write_atomically
from gpuscope.store.history import DETAILED_ROWS
from gpuscope.store.prices import load_prices
from gpuscope.store.recordings import RecordingStore


def show_blocks(parent: QWidget, title: str, blocks: list[Block]) -> QDialog:
    from gpuscope.gui.widgets.report import ReportView

    view = ReportView()
    view.set_blocks(blocks)
    dialog = close_dialog(parent, title, view, 760, 600)
    dialog.finished.connect(dialog.deleteLater)
    dialog.show()
    return dialog


class RangePanel(Card):
    saved = Signal(str)
    sensors_requested = Signal()

    def __init__(self, context: Context, reader: Callable[[], Reader], draw: Callable[[Recording], QPixmap]) -> None:
        super().__init__()
        self._context, self._reader, self._draw = context, reader, draw
        self.span, self.sentence = Label(role="small", tone="muted", wrap=True), Label(wrap=True)
        self.values = {title: Label(role="heading") for title in TOTALS}
        self.buttons = [
            button("All sensors", self.sensors_requested.emit),
            button("Report…", self.show_report),
            button("Export…", self._ask_path),
            button("Save…", self._ask_name),
        ]
        self.buttons[1].setToolTip(plain_tip("The diagnosis, totals and sensors of every device in the range."))
        self.buttons[3].setToolTip(plain_tip("Keeps it as a recording, on the Jobs page."))
        figures, actions, content = QGridLayout(), QGridLayout(), QWidget()
        for place, (title, value) in enumerate(self.values.items()):
            value.setAccessibleName(title)
            figures.addLayout(column(Label(title, "small", "muted"), value, spacing=0), *divmod(place, 2))
        for place, each in enumerate(self.buttons):
            actions.addWidget(each, *divmod(place, 2))
        for grid in (figures, actions):
            grid.setSpacing(8)
        column(self.span, figures, self.sentence, STRETCH, on=content, spacing=8).setContentsMargins(8, 0, 0, 0)
        self.title.setContentsMargins(8, 0, 8, 0)
        self.body.setContentsMargins(8, 12, 8, 8)
        self.body.addWidget(ScrollArea(content, "The range's totals"), 1)
        self.body.addLayout(actions)

    def show_figures(self, heading: str, span: str, sentence: str, figures: dict[str, Cell]) -> None:
        self.set_title(heading)
        self.span.setText(span)
        self.sentence.setText(sentence)
        for title, value in self.values.items():
            cell = figures.get(title, Cell(DASH))
            value.setText(cell.text)
            value.setToolTip(plain_tip(cell.tip or cell.note))
        for each in self.buttons:
            each.setEnabled(bool(figures))

    def show_report(self) -> None:
        read, context, preferences = self._reader(), self._context, self._context.feed.preferences
        context.background(
            lambda: summary_blocks(read(SUMMARY_ROWS), preferences, load_prices(context.home).currency),
            lambda blocks: show_blocks(self, "The selected range", blocks),
        )

    def export(self, path: Path) -> None:
        from gpuscope.formats.sensor_logs.readings_csv import encode_recording

        read, context = self._reader(), self._context

        def drawn(recording: Recording) -> None:
            context.save(path, partial(write_png, self._draw(recording).toImage()))

        if path.suffix.lower() == ".png":
            context.background(lambda: read(SUMMARY_ROWS), drawn)
        else:
            context.save(path, lambda path: write_atomically(path, encode_recording(read(DETAILED_ROWS))))

    def save(self, name: str) -> None:
        read = self._reader()

        def work(store: RecordingStore) -> str:
            return store.add(replace(read(DETAILED_ROWS), name=name))

        with_store(self._context, RecordingStore, work, self.saved.emit)

    def _ask_path(self) -> None:
        if path := save_path(self, "Export the range", "gpuscope-range.csv", ["png"]):
            self.export(path)

    def _ask_name(self) -> None:
        name, agreed = QInputDialog.getText(self, "Save as a recording", "Name:")
        if agreed:
            self.save(name)
