"""The tray icon, alert notifications, and the small always-on-top view."""

import msgspec
from PySide6.QtCore import QByteArray, QEvent, QObject, Qt
from PySide6.QtGui import QAction, QCloseEvent
from PySide6.QtWidgets import QApplication, QMenu, QSystemTrayIcon, QWidget

from gpuscope.gui.services.context import Context
from gpuscope.gui.shell.device_list import DeviceList
from gpuscope.gui.shell.pages import PageBar
from gpuscope.gui.widgets.forms import child
from gpuscope.gui.widgets.layouts import column
from gpuscope.model.events import Event
from gpuscope.monitor.live import worst_first

_SECTION = "small_view"
_MAX_CARDS = 4


class SmallViewLayout(msgspec.Struct, frozen=True):
    shown: bool = False
    geometry: bytes = b""


class SmallView(QWidget):
    def __init__(self, context: Context, action: QAction) -> None:
        # With no parent it stays up when the window is minimized.
        super().__init__(None, Qt.WindowType.Tool | Qt.WindowType.WindowStaysOnTopHint)
        self._action = action
        self.setWindowTitle("GPUScope")
        self.devices = DeviceList(context.feed)
        self.devices.setMinimumSize(180, 48)
        column(self.devices, on=self).setContentsMargins(8, 4, 8, 2)
        rows = range(min(max(self.devices.count(), 2), _MAX_CARDS + 1))
        self.resize(248, max(sum(map(self.devices.sizeHintForRow, rows)) + 8, 180 * (not self.devices.count())))
        self.addAction(action)

    def closeEvent(self, event: QCloseEvent) -> None:
        self._action.setChecked(False)


class Tray(QObject):
    def __init__(self, context: Context, window: QWidget, pages: PageBar) -> None:
        super().__init__(window)
        self._context, self._feed, self._window, self._pages = context, context.feed, window, pages
        self._saved = context.settings.load(_SECTION, SmallViewLayout)
        self.small_view: SmallView | None = None
        self.small = QAction("&Small view on top", window, checkable=True)
        self.small.setShortcut("Ctrl+Shift+M")
        self.small.toggled.connect(self._show_small)
        self.pause = QAction("Pause &monitoring", window, checkable=True)
        self.pause.triggered.connect(self._feed.set_paused)
        view_menu = child(window, QMenu, "view_menu")
        view_menu.addSeparator()
        view_menu.addActions([self.small, self.pause])
        self.icon = self._make_tray() if QSystemTrayIcon.isSystemTrayAvailable() else None
        self._feed.event_raised.connect(self._notify)
        self._feed.configured.connect(self._follow_pause)
        self._feed.updated.connect(self._update_tooltip)
        self._feed.watchers.append(lambda: self.icon is not None or self.small.isChecked())
        context.closing.connect(self._close)
        self.small.setChecked(self._saved.shown)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        # Quit in a menu closes the window from inside, which is not spontaneous.
        if event.type() == QEvent.Type.Close and event.spontaneous() and self._feed.preferences.close_to_tray:
            event.ignore()
            self._window.hide()
            return True
        return False

    def _make_tray(self) -> QSystemTrayIcon:
        tray, menu = QSystemTrayIcon(self._window.windowIcon(), self), QMenu(self._window)
        menu.addAction("&Open GPUScope", self._raise)
        menu.addActions([self.small, self.pause])
        menu.addSeparator()
        menu.addAction("&Quit", self._window.close)
        tray.setContextMenu(menu)
        tray.activated.connect(self._on_tray)
        tray.messageClicked.connect(self._show_events)
        tray.show()
        self._window.installEventFilter(self)
        return tray

    def _on_tray(self, reason: QSystemTrayIcon.ActivationReason) -> None:
        if reason == QSystemTrayIcon.ActivationReason.Trigger:
            self._raise()

    def _raise(self) -> None:
        self._window.setWindowState(self._window.windowState() & ~Qt.WindowState.WindowMinimized)
        self._window.show()
        self._window.raise_()
        self._window.activateWindow()

    def _show_events(self) -> None:
        self._raise()
        self._context.navigation.open_events()

    def _show_small(self, shown: bool) -> None:
        if self.small_view is None:
            self.small_view = SmallView(self._context, self.small)
            self.small_view.restoreGeometry(QByteArray(self._saved.geometry))
            self.small_view.devices.itemActivated.connect(self._raise)
        self.small_view.setVisible(shown)
        self._feed.wake()

    def _follow_pause(self) -> None:
        self.pause.setChecked(self._feed.paused)
        self.pause.setEnabled(not self._feed.benchmarking)

    def _notify(self, event: Event, notify: bool) -> None:
        if not notify:
            return
        is_good = event.kind == "finished"
        # Home and Monitor themselves say when a GPU of this machine is lost or faulty.
        reading = self._feed.readings.get(event.device_id)
        broken_here = reading and reading.sample.state == event.kind and not reading.device.host
        if not (broken_here and any(map(self._pages.is_open, ("home", "monitor")))):
            self._context.notify(
                f"{event.device}. {event.text}", "" if is_good else "warning", ("Events", self._show_events)
            )
        if self.icon and not self._window.isActiveWindow():
            icons = QSystemTrayIcon.MessageIcon
            self.icon.showMessage(event.device, event.text, icons.Information if is_good else icons.Warning)
        QApplication.alert(self._window)

    def _update_tooltip(self) -> None:
        if self.icon:
            units, readings = self._feed.preferences.units, worst_first(self._feed.readings.values())[:_MAX_CARDS]
            lines = [
                f"{device.title}: {units.text('utilization_pct', sample.metrics.get('utilization_pct'))}, {found.title}"
                for device, sample, found in readings
            ]
            self.icon.setToolTip("GPUScope is paused" if self._feed.paused else "\n".join(lines))

    def _close(self) -> None:
        if self.small_view:
            layout = SmallViewLayout(self.small.isChecked(), bytes(self.small_view.saveGeometry().data()))
            self._context.remember(_SECTION, layout)
            self.small_view.hide()
            self.small_view.deleteLater()
        if self.icon:
            self.icon.hide()
