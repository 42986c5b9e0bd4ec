"""Repeats the last run at several power limits: it shows each command, and runs when it sees that limit."""

from dataclasses import replace

from PySide6.QtWidgets import QApplication, QLineEdit, QWidget

from gpuscope.bench.power_sweep import PowerSweep, parse_limits
from gpuscope.bench.request import Request
from gpuscope.errors import UsageError
from gpuscope.gui.services.context import Context
from gpuscope.gui.widgets.card import Card
from gpuscope.gui.widgets.layouts import STRETCH, row
from gpuscope.gui.widgets.text import Label, button
from gpuscope.model.devices import Device


class PowerSweepCard(Card):
    def __init__(self, context: Context) -> None:
        super().__init__("Power sweep")
        self._context = context
        self._request = Request()
        self._device: Device | None = None
        self._sweep: PowerSweep | None = None
        self._measuring = False
        self.status = Label(wrap=True)
        self.limits, self.command = QLineEdit(), QLineEdit(readOnly=True)
        self.limits.setAccessibleName("Power limits in watts")
        self.command.setAccessibleName("The command that sets the power limit")
        self.start_button = button("Start", self._start, primary=True)
        self.close_button = button("Close", self._stop, flat=True)
        self._choice, self._command_row = QWidget(), QWidget()
        copy = button("Copy", lambda: QApplication.clipboard().setText(self.command.text()))
        row(Label("Limits (W)", tone="muted"), self.limits, self.start_button, STRETCH, on=self._choice, spacing=8)
        row(self.command, copy, STRETCH, on=self._command_row, spacing=8)
        for box in (self.limits, self.command):
            box.setFixedWidth(320)
        self.header.addWidget(self.close_button)
        for widget in (self.status, self._choice, self._command_row):
            self.body.addWidget(widget)
        self.hide()
        context.feed.updated.connect(self._advance)
        context.feed.watchers.append(lambda: self._sweep is not None)
        context.runs.ended.connect(self._end_step)

    def offer(self, request: Request, device: Device) -> None:
        self._request, self._device, self._sweep = replace(request, devices=[device.id]), device, None
        self.show()
        try:
            usual = PowerSweep(device, self._limit_w()).remaining
        except UsageError as error:
            self._say(str(error))
            return
        self.limits.setText(", ".join(map(str, usual)))
        self._say("Repeat this run at each limit. GPUScope shows you the command, and never sets one.", choosing=True)

    def _start(self) -> None:
        if not self._device:
            return
        try:
            self._sweep = PowerSweep(self._device, self._limit_w(), parse_limits(self.limits.text()))
        except UsageError as error:
            self._say(str(error), choosing=True)
        else:
            self._advance()

    def _stop(self) -> None:
        """With the limit still changed, it first stays to say how to put it back."""
        if self._sweep and self._sweep.remaining:
            self._sweep.remaining.clear()
            self._advance()
        else:
            self._sweep = None
            self.hide()

    def _advance(self) -> None:
        sweep, runs = self._sweep, self._context.runs
        if not sweep or runs.running:
            return
        if watts := sweep.take(self._limit_w()):
            self._say(f"Running at {watts} W ({sweep.count - len(sweep.remaining)} of {sweep.count}).")
            self._measuring = runs.start(self._request)
            if not self._measuring:
                sweep.remaining.clear()
        elif sweep.remaining:
            watts = sweep.remaining[0]
            paused = "Monitoring is paused, so the new limit will not be seen. " * self._context.feed.paused
            self._say(f"{paused}The next run starts by itself. {sweep.instruction(watts)}", sweep.command(watts))
        elif round(self._limit_w() or 0) != sweep.original_w:
            back = sweep.original_w
            self._say(f"The limit is not yet back where it was. {sweep.instruction(back)}", sweep.command(back))
        else:
            self._say(f"The sweep is over, and the limit is at {sweep.original_w} W again.")

    def _end_step(self) -> None:
        if self._sweep and self._measuring and not self._context.runs.succeeded:
            self._sweep.remaining.clear()
        self._measuring = False

    def _limit_w(self) -> float | None:
        reading = self._context.feed.readings.get(self._device.id) if self._device else None
        return reading.sample.metrics.get("power_limit_w") if reading else None

    def _say(self, text: str, command: str = "", *, choosing: bool = False) -> None:
        self.status.setText(text)
        if command != self.command.text():
            self.command.setText(command)
        self._command_row.setVisible(bool(command))
        self._choice.setVisible(choosing)
        self.close_button.setText("Stop" if self._sweep and self._sweep.remaining else "Close")
