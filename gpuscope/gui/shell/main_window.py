"""The window: page tabs and menus above, a page with or without the device list, and the status of a run below."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from PySide6.QtCore import QByteArray, QEvent, QMimeData, QSize
from PySide6.QtGui import QAction, QCloseEvent, QDragEnterEvent, QDropEvent, QIcon, QResizeEvent
from PySide6.QtWidgets import QBoxLayout, QLabel, QMainWindow, QMenuBar, QStackedWidget, QWidget

from gpuscope.errors import FileError
from gpuscope.gui.services.context import Context
from gpuscope.gui.shell.device_list import DeviceList
from gpuscope.gui.shell.driver_change import watch_for_driver_changes
from gpuscope.gui.shell.menus import action_named, connect_menus
from gpuscope.gui.shell.notices import Notices
from gpuscope.gui.shell.pages import PAGE_INDEXES, PageBar
from gpuscope.gui.shell.run_status import RunStatusBar
from gpuscope.gui.shell.tray import Tray
from gpuscope.gui.widgets.dialogs import confirm
from gpuscope.gui.widgets.forms import child, load_form
from gpuscope.gui.widgets.layouts import column
from gpuscope.gui.widgets.text import button, font
from gpuscope.gui.widgets.theme import ICONS
from gpuscope.model.catalogue import USER_FILE, Catalogue

if TYPE_CHECKING:
    from gpuscope.gui.shell.importing import Importer
    from gpuscope.gui.shell.manual.view import ManualView

_LOGO_AND_MARGINS = 72


class WindowLayout(msgspec.Struct, frozen=True):
    geometry: bytes = b""
    page: str = "home"
    sidebar: bool = msgspec.field(default=True, name="rail")


class MainWindow(QMainWindow):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context
        self.setWindowTitle("GPUScope")
        self.setWindowIcon(QIcon(str(ICONS / "gpuscope.svg")))
        self.setAcceptDrops(True)
        self.setCentralWidget(load_form("shell", self))
        child(self, QLabel, "logo").setPixmap(self.windowIcon().pixmap(24))
        child(self, QLabel, "product").setFont(font("value"))

        self.notices = Notices()
        context.notified.connect(self.notices.add)
        child(self, QBoxLayout, "page_layout").insertWidget(0, self.notices)
        self.pages = PageBar(context, child(self, QStackedWidget, "pages"), self)
        child(self, QBoxLayout, "page_bar_slot").addWidget(self.pages)
        self.run_status = RunStatusBar(context, self.pages)
        child(self, QBoxLayout, "shell_layout").addWidget(self.run_status)
        self._add_sidebar()
        connect_menus(self, context, self.pages)
        self.pages.switching.connect(lambda: self.setWindowTitle("GPUScope" + " manual" * self.pages.is_covered))
        self.action("manual").triggered.connect(lambda: self.show_manual(""))
        self.action("chapter").triggered.connect(self._toggle_chapter)
        self.tray = Tray(context, self, self.pages)
        context.feed.watchers.append(lambda: not self.isMinimized())
        watch_for_driver_changes(context)
        context.navigation.page_requested.connect(self.pages.open)
        context.navigation.import_requested.connect(lambda: self.importer.choose())
        self._restore(context.settings.load("window", WindowLayout))
        if (context.home / USER_FILE).exists() and (problem := Catalogue.load(context.home).problem):
            context.notify(problem, "warning")

    @cached_property
    def importer(self) -> "Importer":
        from gpuscope.gui.shell.importing import Importer

        importer = Importer(self.context)
        child(self, QBoxLayout, "shell_layout").addWidget(importer)
        return importer

    @cached_property
    def manual(self) -> "ManualView":
        from gpuscope.gui.shell.manual.view import ManualView

        manual = ManualView()
        manual.closed.connect(self.pages.uncover)
        return manual

    def show_manual(self, place: str) -> None:
        try:
            self.pages.cover(self.manual)
        except FileError as error:
            self.context.notify(str(error), "error")
        else:
            self.manual.open(place)

    def action(self, name: str) -> QAction:
        return action_named(self, name)

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.WindowStateChange:
            self.context.feed.wake()

    def resizeEvent(self, event: QResizeEvent) -> None:
        # With a wide font in a small window, the product's name gives way to the tabs.
        name, parts = child(self, QLabel, "product"), (self.pages, child(self, QMenuBar, "menu_bar"))
        needed = _LOGO_AND_MARGINS + sum(part.sizeHint().width() for part in (name, *parts))
        name.setVisible(needed <= self.width())

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if _files(event.mimeData()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        event.acceptProposedAction()
        self.importer.open(_files(event.mimeData()))

    def closeEvent(self, event: QCloseEvent) -> None:
        question = "A benchmark is running. Quitting cancels it; the results that are finished are kept."
        if self.context.runs.running and not confirm(self, question, "Cancel it and quit", "Keep running"):
            event.ignore()
            return
        geometry, sidebar = bytes(self.saveGeometry().data()), self.action("sidebar").isChecked()
        self.context.remember("window", WindowLayout(geometry, self.pages.page_name, sidebar))
        self.context.close()

    def _toggle_chapter(self) -> None:
        if self.pages.is_covered:
            self.pages.uncover()
        else:
            self.show_manual(self.pages.chapter)

    def _add_sidebar(self) -> None:
        self.devices = DeviceList(self.context.feed)
        hosts, remote = button("", self.action("hosts").trigger), self.context.remote
        layout = column(self.devices, hosts, grow=self.devices)
        layout.setContentsMargins(8, 8, 8, 8)
        child(self, QBoxLayout, "sidebar_layout").addLayout(layout)

        def name_button() -> None:
            hosts.setText(f"Remote hosts ({len(remote.hosts)})" if remote.hosts else "Add a remote host…")

        remote.changed.connect(name_button)
        name_button()
        self.action("sidebar").setChecked(True)
        for signal in (self.action("sidebar").toggled, self.pages.switching):
            signal.connect(self._place_sidebar)
        self._place_sidebar()

    def _place_sidebar(self) -> None:
        action, has_effect = self.action("sidebar"), self.pages.page.lists_devices and not self.pages.is_covered
        action.setEnabled(has_effect)
        child(self, QWidget, "sidebar").setVisible(has_effect and action.isChecked())

    def _restore(self, layout: WindowLayout) -> None:
        if not self.restoreGeometry(QByteArray(layout.geometry)):
            self.resize(QSize(1280, 800).boundedTo(self.screen().availableSize()))
        self.action("sidebar").setChecked(layout.sidebar)
        self.pages.setCurrentIndex(PAGE_INDEXES.get(layout.page, 0))
        self.pages.setFocus()


def _files(dropped: QMimeData) -> list[Path]:
    return [Path(url.toLocalFile()) for url in dropped.urls() if url.isLocalFile()]
