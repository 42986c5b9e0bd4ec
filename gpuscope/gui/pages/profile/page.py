"""The Profiles tab of Jobs: one stored profile or two compared, and under it the command of the next job."""

from collections.abc import Callable

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QComboBox, QWidget

from gpuscope.errors import GpuScopeError
from gpuscope.formats.export import REPORT_FORMATS, export_report
from gpuscope.formats.profiles import PROFILE_FORMATS, anonymous_profile, export_profile
from gpuscope.gui.pages.profile.finding_card import FindingCard
from gpuscope.gui.pages.profile.launcher import Launcher
from gpuscope.gui.services.context import Context
from gpuscope.gui.services.stores import with_store
from gpuscope.gui.widgets.card import EmptyState
from gpuscope.gui.widgets.controls import combo_box, set_choices
from gpuscope.gui.widgets.dialogs import confirm, save_path
from gpuscope.gui.widgets.layouts import STRETCH, ScrollArea, clear, column, row
from gpuscope.gui.widgets.report import BlocksView
from gpuscope.gui.widgets.text import Label, button
from gpuscope.model.jobs.profile import Profile
from gpuscope.model.units import moment
from gpuscope.reports.profile import text
from gpuscope.reports.profile.comparison import comparison_report
from gpuscope.reports.profile.report import breakdown_tables, profile_figures, summary_blocks
from gpuscope.store.profiles import ProfileStore

_INTRO = "Type the command that starts your job below, and GPUScope names the lines that keep the GPU waiting."
_BREAKDOWN_WIDTH = 320
_LONGEST_TITLE = 80
_MOST_LISTED = 500


class ProfilePage(QWidget):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context
        self._profiles: dict[str, Profile] = {}
        self._drawn: tuple[Profile, ...] | None = None
        self.launcher = Launcher(context)
        self.empty = EmptyState(_INTRO, "Type a command", self.launcher.command.setFocus, primary=False)
        self.chosen, self.other = combo_box("Profile to show"), combo_box("Profile to compare it with")
        for box in (self.chosen, self.other):
            box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
            box.currentIndexChanged.connect(self._draw)
        self.export, self.delete = button("Export…", self._export), button("Delete…", self._delete)
        self.summary, self.breakdown, self._findings = BlocksView(), BlocksView(), QWidget()
        self.breakdown.setMinimumWidth(_BREAKDOWN_WIDTH)
        self._cards = column(on=self._findings, spacing=12)
        content, self._stored = QWidget(), QWidget()
        below = row(self._findings, self.breakdown, spacing=12, grow=self._findings)
        column(self.summary, below, STRETCH, on=content, spacing=12)
        choices = row(
            self.chosen, Label("compared with", tone="muted"), self.other, self.export, self.delete, spacing=8
        )
        choices.setStretchFactor(self.chosen, 1)
        choices.setStretchFactor(self.other, 1)
        report = ScrollArea(content, "Profile")
        column(report, choices, on=self._stored, spacing=8, grow=report)
        column(self._stored, self.launcher, on=self, spacing=8, grow=self._stored).insertWidget(0, self.empty, 1)
        self.launcher.profiled.connect(self._on_profiled)
        context.navigation.attach_requested.connect(self.launcher.attach)
        context.navigation.profile_requested.connect(self._open)
        self._draw()

    def showEvent(self, event: QShowEvent) -> None:
        self._reload()

    def _open(self, profile_id: str) -> None:
        self._reload(shown_id=profile_id)

    def _reload(self, first: Callable[[ProfileStore], object] = lambda _: None, shown_id: str = "") -> None:
        def work(store: ProfileStore) -> list[Profile]:
            first(store)
            return store.all(_MOST_LISTED)

        def done(profiles: list[Profile]) -> None:
            self.empty.reset()
            self._list(profiles, next((each for each in profiles if each.id == shown_id), None))

        def failed(error: GpuScopeError) -> None:
            if self._profiles:
                self._context.notify(str(error), "error")
            else:
                self.empty.show_failure(str(error), self._reload)

        with_store(self._context, ProfileStore, work, done, failed)

    def _on_profiled(self, profile: Profile) -> None:
        # It is shown even if it could not be stored.
        self._list(list(self._profiles.values()), profile)
        self._context.profiles_changed.emit()
        if not self.isVisible():
            action = ("Show", lambda: self._context.navigation.open_page("profile"))
            self._context.notify(text.headline(profile), "", action)

    def _list(self, profiles: list[Profile], new: Profile | None = None) -> None:
        self._profiles = {profile.id: profile for profile in ([new, *profiles, new] if new else profiles)}
        titles = {
            key: f"{moment(each.created.timestamp())}  {' '.join(text.title(each).split())[:_LONGEST_TITLE]}"
            for key, each in self._profiles.items()
        }
        set_choices(self.chosen, titles)
        set_choices(self.other, {"": "Nothing", **titles})
        if new:
            self.other.setCurrentIndex(0)
            self.chosen.setCurrentIndex(0)
        self._draw()

    def _shown(self) -> tuple[Profile, ...]:
        """None, one, or two with the earlier first."""
        keys = dict.fromkeys((self.other.currentData(), self.chosen.currentData()))
        return tuple(sorted((self._profiles[key] for key in keys if key), key=lambda profile: profile.created))

    def _draw(self) -> None:
        if (shown := self._shown()) == self._drawn:
            return
        self._drawn = shown
        self.empty.setVisible(not shown)
        self._stored.setVisible(bool(shown))
        self.delete.setEnabled(len(shown) == 1)
        clear(self._cards)
        findings = shown[0].findings if len(shown) == 1 else []
        for number, finding in enumerate(findings, 1):
            self._cards.addWidget(FindingCard(number, finding, shown[0]))
        self._cards.addStretch()
        self._findings.setVisible(bool(findings))
        tables = breakdown_tables(shown[0]) if len(shown) == 1 else []
        self.breakdown.set_blocks(tables)
        self.breakdown.setVisible(bool(tables))
        if len(shown) == 1:
            self.summary.set_blocks([*summary_blocks(shown[0]), *profile_figures(shown[0])])
        elif shown:
            self.summary.set_blocks(comparison_report(*shown).blocks)

    def _export(self) -> None:
        shown = self._shown()
        if len(shown) == 1:
            if path := save_path(self, "Export the profile", "profile.html", PROFILE_FORMATS):
                self._context.save(path, lambda path: export_profile(shown[0], path))
        elif path := save_path(self, "Export the comparison", "profiles.html", REPORT_FORMATS):
            report = comparison_report(*map(anonymous_profile, shown))
            self._context.save(path, lambda path: export_report(report, path))

    def _delete(self) -> None:
        (profile,) = self._shown()
        if confirm(self, f"Delete the profile of {text.title(profile)[:_LONGEST_TITLE]} for good?", "Delete"):
            self._reload(lambda store: store.delete(profile.id))
