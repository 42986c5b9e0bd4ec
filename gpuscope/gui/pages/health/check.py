"""The health check's button, its verdict, and the verdicts before it."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from PySide6.QtWidgets import QCheckBox

from gpuscope.bench.health.check import HealthCheck
from gpuscope.bench.health.stages import LOAD_S
from gpuscope.bench.request import Request
from gpuscope.errors import GpuScopeError
from gpuscope.formats.health import HEALTH_FORMATS, export_health
from gpuscope.gui.pages.health.panel import Panel
from gpuscope.gui.services.context import Context
from gpuscope.gui.services.stores import with_store
from gpuscope.gui.widgets.controls import combo_box, set_choices
from gpuscope.gui.widgets.dialogs import confirm
from gpuscope.gui.widgets.host_choice import HostChoice
from gpuscope.gui.widgets.text import button, plain_tip
from gpuscope.model.health import CheckRecord, DriverChange, PastCheck
from gpuscope.model.units import counted, duration
from gpuscope.reports.blocks import Paragraph
from gpuscope.reports.health import check_titles, health_figures, health_report
from gpuscope.store.checks import CheckStore

Found = TypeVar("Found")

_INTRO = (
    "In about two minutes, the check tests each GPU's speed, VRAM, cooling and links, "
    "and gives a verdict to send to a seller."
)
_WAITING = "Checking. Keep other work off the GPU: a card that another program uses gets no verdict on its speed."
_LOADS_S = (LOAD_S, 300, 1800)
_GPU_COUNTS = (*range(1, 9), 10, 12, 16)
_SHARED_RANKS = "shared"
_MOST_LISTED = 500


class CheckPanel(Panel):
    def __init__(self, context: Context) -> None:
        super().__init__(context, _INTRO, "Check health", self.start)
        self._record: CheckRecord | None = None
        self._wanted_id = ""
        self._changes: list[DriverChange] = []
        self.device = combo_box("Device to check")
        self.load = combo_box("Length of the load", {seconds: f"{duration(seconds)} of load" for seconds in _LOADS_S})
        counts = {0: "Any number of GPUs"} | {count: f"Expect {counted(count, 'GPU')}" for count in _GPU_COUNTS}
        self.expected = combo_box("Number of GPUs to expect", counts)
        self.again.setText("Check again")
        self.machine = HostChoice(self, context.remote.sources, context.remote.changed)
        for option in (self.machine, self.device, self.load, self.expected):
            self.options.addWidget(option)
        self.stored = combo_box("Stored check to show")
        self.delete = button("Delete", self._delete, flat=True)
        self.identifying = QCheckBox("Identify the GPUs")
        self.identifying.setToolTip(
            plain_tip("Adds the UUIDs, serial numbers and PCI addresses that a provider needs.")
        )
        self.save = button("Save report…", self._save, primary=True)
        self.add_report_bar([self.stored, self.delete], [self.identifying, self.save])

        self.machine.currentIndexChanged.connect(self._offer_devices)
        self.stored.activated.connect(lambda: self._open(self.stored.currentData()))
        self.identifying.toggled.connect(self._show)
        context.feed.devices_changed.connect(self._offer_devices)
        context.feed.devices_changed.connect(self._list_stored)
        context.navigation.health_check_requested.connect(self._check_host)
        context.navigation.check_requested.connect(self._open)
        context.runs.started.connect(self._follow)
        context.runs.ended.connect(self._follow)
        self._offer_devices()
        self._follow()
        self._list_stored()

    def request(self) -> Request:
        device, seconds = self.device.currentData(), self.load.currentData()
        return Request(
            devices=[device] if device and device != _SHARED_RANKS else [],
            overrides={"duration_s": [seconds]} if seconds != LOAD_S else {},
            ranks=2 if device == _SHARED_RANKS else None,
            hosts=self.machine.hosts,
            expected_gpus=self.expected.currentData() or None,
        )

    def start(self) -> None:
        self._context.runs.start(self.request(), "check", HealthCheck)

    def _check_host(self, host: str) -> None:
        if host != self.machine.host:
            self.expected.setCurrentIndex(0)
        request = Request(hosts=[host] if host else [], expected_gpus=self.expected.currentData() or None)
        self._context.runs.start(request, "check", HealthCheck)

    @property
    def _checking(self) -> bool:
        return self._context.runs.running and self._context.runs.factory is HealthCheck

    def _offer_devices(self) -> None:
        gpus = [each for each in self._context.feed.devices() if each.kind == "gpu" and each.host == self.machine.host]
        several = {"": "Every GPU"} | {gpu.id: f"{gpu.title}: {gpu.short_name}" for gpu in gpus}
        one = {"": "Single-GPU tests", _SHARED_RANKS: "Multi-GPU tests too, on shared ranks"}
        set_choices(self.device, several if len(gpus) > 1 else one)

    def _follow(self) -> None:
        runs = self._context.runs
        self.allow_start(not runs.running)
        if runs.factory is not HealthCheck:
            return
        if runs.running:
            self.machine.setCurrentText("".join(runs.request.hosts))
        # A check that was cancelled at once has nothing to put in place of the verdict before it.
        elif isinstance(check := runs.last, HealthCheck) and any(each.status != "cancelled" for each in check.results):
            self._record, self._wanted_id = check.record or self._record, ""
            self._list_stored()
        self._show()

    def _show(self) -> None:
        if self._checking or not self._record:
            self.show_blocks([], _WAITING if self._checking else "")
            return
        hosts = {card.host for card in self._record.health.devices}
        changes = [Paragraph(change.sentence, "warning") for change in self._changes if change.host in hosts]
        lead, *rest = health_report(self._record, identifying=self.identifying.isChecked()).blocks
        faults = list(itertools.takewhile(lambda block: isinstance(block, Paragraph), rest))
        self.show_blocks([lead, *changes, *faults, health_figures(self._record.health), *rest[len(faults) :]])

    def _with_store(self, work: Callable[[CheckStore], Found], done: Callable[[Found], None]) -> None:
        def failed(error: GpuScopeError) -> None:
            self._wanted_id = ""
            if self._record or self._checking:
                self._context.notify(str(error), "error")
            else:
                self.show_failure(error, self._list_stored)

        with_store(self._context, CheckStore, work, done, failed)

    def _list_stored(self) -> None:
        if CheckStore.exists(self._context.home):
            devices = self._context.feed.devices()
            self._with_store(lambda s: (s.cards(_MOST_LISTED), s.driver_changes(devices)), self._offer_stored)
        else:
            self._offer_stored(([], []))

    def _offer_stored(self, found: tuple[list[PastCheck], list[DriverChange]]) -> None:
        past, self._changes = found
        titles = check_titles(past)
        shown = self._record.health.id if self._record else next(iter(titles), None)
        self.delete.setEnabled(shown in titles)
        set_choices(self.stored, titles if shown in titles or not shown else {shown: "Not stored", **titles})
        self.stored.setCurrentIndex(self.stored.findData(shown))
        if shown and not (self._record or self._wanted_id):
            self._open(shown)
        self._show()

    def _open(self, check_id: str) -> None:
        def opened(record: CheckRecord) -> None:
            if self._wanted_id == check_id:
                self._record = record
                self._list_stored()

        self._wanted_id = check_id
        if not self._record or check_id != self._record.health.id:
            self._with_store(partial(CheckStore.record, start_of_id=check_id, results=self._context.results), opened)

    def _delete(self) -> None:
        def deleted(_: None) -> None:
            self._record, self._wanted_id = None, ""
            self._list_stored()

        if self._record and confirm(self, "Delete this verdict? Its benchmark results stay.", "Delete"):
            self._with_store(partial(CheckStore.delete, check_id=self._record.health.id), deleted)

    def _save(self) -> None:
        if record := self._record:
            name = f"gpu-health-{record.health.created:%Y-%m-%d}.html"
            self.save_as(name, HEALTH_FORMATS, partial(export_health, record, identifying=self.identifying.isChecked()))
