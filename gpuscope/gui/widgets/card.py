"""Containers: a card, an empty state and a banner."""

from collections.abc import Callable

from PySide6.QtCore import QEvent, QObject, Qt, Signal
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QFrame, QToolButton, QVBoxLayout, QWidget

from gpuscope.gui.widgets.layouts import column, row
from gpuscope.gui.widgets.text import Label, button, literal, restyle, show_text
from gpuscope.gui.widgets.theme import ICONS
from gpuscope.reports.blocks import Tone

Action = tuple[str, Callable[[], object]]
"""A button's text, and what it does."""
_SENTENCE_WIDTH = 680


class Card(QFrame):
    """Content goes in `body`. Whatever is added to `header` stands to the right of the title."""

    def __init__(self, title: str = "") -> None:
        super().__init__()
        self.title = Label(role="heading", elide=True)
        self.header = row(self.title, grow=self.title)
        self.body = column(self.header, on=self, spacing=8)
        self.body.setContentsMargins(16, 12, 16, 12)
        self.set_title(title)

    def set_title(self, title: str) -> None:
        show_text(self.title, title)
        self.setAccessibleName(title)


class EmptyState(QWidget):
    """One sentence and one button, in the middle of a place that has nothing to show."""

    def __init__(
        self, sentence: str, button_text: str = "", on_click: Callable[[], object] = lambda: None, primary: bool = True
    ) -> None:
        super().__init__()
        self.label = Label(role="lead", wrap=True)
        self.label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._usual = sentence, (button_text, on_click)
        self.button = button("", lambda: self._on_click(), primary=primary)
        layout = self.column = QVBoxLayout(self)
        layout.setContentsMargins(48, 16, 48, 16)
        layout.setSpacing(16)
        layout.addStretch(2)
        self.label.setMaximumWidth(_SENTENCE_WIDTH)
        layout.addLayout(row(self.label))
        layout.addWidget(self.button, 0, Qt.AlignmentFlag.AlignHCenter)
        layout.addStretch(3)
        self.reset()

    def reset(self) -> None:
        self._say(*self._usual, "muted")

    def show_failure(self, sentence: str, retry: Callable[[], object]) -> None:
        """Until `reset`."""
        self._say(sentence, ("Try again", retry), "error")

    def _say(self, sentence: str, action: Action, tone: Tone) -> None:
        text, self._on_click = action
        self.label.setText(sentence)
        self.label.set_tone(tone)
        self.button.setText(text)
        self.button.setVisible(bool(text))


class Banner(QFrame):
    """A message in the page's flow, which blocks nothing. It is hidden until it has one."""

    dismissed = Signal()

    def __init__(self, *, closable: bool = True) -> None:
        super().__init__()
        self._action: Action | None = None
        self.label = Label(wrap=True)
        self.button = button("", self._act)
        close = QToolButton()
        close.setIcon(QIcon(str(ICONS / "close.svg")))
        close.setAutoRaise(True)
        close.setAccessibleName("Dismiss")
        close.clicked.connect(self.dismiss)
        self.label.setContentsMargins(0, 4, 0, 4)
        row(self.label, self.button, close, on=self, spacing=8, grow=self.label).setContentsMargins(12, 4, 8, 4)
        close.setVisible(closable)
        self.hide()

    def show_message(self, text: str, tone: Tone = "", action: Action | None = None) -> None:
        self._action = action
        self.label.setText(text)
        self.setAccessibleName(text)
        self.button.setText(literal(action[0]) if action else "")
        self.button.setVisible(action is not None)
        restyle(self, "tone", tone)
        self.setVisible(bool(text))

    def dismiss(self) -> None:
        self.hide()
        self.dismissed.emit()

    def _act(self) -> None:
        if self._action:
            self._action[1]()


def ignore_wheel(*widgets: QWidget) -> None:
    """The wheel then scrolls the page past these, where it would have changed their values."""
    for widget in widgets:
        widget.installEventFilter(_WheelPasser(widget))


class _WheelPasser(QObject):
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() != QEvent.Type.Wheel:
            return False
        event.ignore()
        return True
