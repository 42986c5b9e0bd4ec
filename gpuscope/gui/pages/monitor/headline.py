"""The Monitor page's answer: the diagnosis in large type, then its evidence and what to do."""

from PySide6.QtCore import QSize
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QWidget

from gpuscope.gui.widgets.layouts import column, row
from gpuscope.gui.widgets.text import Label
from gpuscope.model.devices import Device
from gpuscope.monitor.diagnosis import Diagnosis


class _Paragraph(QWidget):
    """Holds a wrapped label whose figures keep changing, and lays the page out again only for another height."""

    def __init__(self, label: Label) -> None:
        super().__init__()
        self._label = label
        label.setParent(self)
        self.setAutoFillBackground(True)  # Being opaque spares the repainting of everything under it.

    def show_text(self, text: str) -> None:
        if text != self._label.text():
            before = self.heightForWidth(self.width())
            self._label.setText(text)
            if self.heightForWidth(self.width()) != before:
                self.updateGeometry()

    def hasHeightForWidth(self) -> bool:
        return True

    def heightForWidth(self, width: int) -> int:
        return self._label.heightForWidth(width)

    def sizeHint(self) -> QSize:
        return self._label.sizeHint()

    def minimumSizeHint(self) -> QSize:
        return self._label.minimumSizeHint()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._label.resize(self.size())
        self.updateGeometry()  # The layout may remember an earlier text's height at this width.


class Headline(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.title, self.device = Label(role="title", elide=True), Label(tone="muted", elide=True)
        self.evidence, self.advice = Label(wrap=True), Label(tone="muted", wrap=True)
        self.title.setAccessibleDescription("Diagnosis")
        self.device.share_baseline(self.title)
        first = row(self.title, self.device, spacing=16, grow=self.device)
        self._evidence = _Paragraph(self.evidence)
        column(first, self._evidence, self.advice, on=self, spacing=2)

    def show_diagnosis(self, device: Device | None, found: Diagnosis, title: str = "") -> None:
        self._show(device, title or found.title, found.evidence[:1].upper() + found.evidence[1:] + ".")
        self.title.set_tone(found.tone)
        self.advice.setText(f"{found.advice} {found.caveat}".strip())

    def show_state(self, device: Device | None, title: str, sentence: str = "") -> None:
        """Where there is nothing to diagnose."""
        self._show(device, title, sentence)
        self.title.set_tone("")
        self.advice.setText("")

    def _show(self, device: Device | None, title: str, sentence: str) -> None:
        self.title.setText(title)
        names = (device.title, device.short_name) if device else ()
        self.device.setText(", ".join(name for name in names if not title.startswith(name)))
        self._evidence.show_text(sentence)
