"""The latest answer to each of Home's questions, in a figure and a sentence, and what a step would take."""

from typing import NamedTuple

from gpuscope.analysis.compare.systems import date_of
from gpuscope.analysis.score import NoScore, Score
from gpuscope.bench.first_steps import FirstStep
from gpuscope.model.health import WORDS, DriverChange, Health
from gpuscope.model.jobs.profile import Profile
from gpuscope.model.units import moment, number
from gpuscope.planner.local.runs import Running, largest_that_fits
from gpuscope.planner.reasons import Unplannable
from gpuscope.reports import score
from gpuscope.reports.blocks import Paragraph, Tone
from gpuscope.reports.field.words import place_text
from gpuscope.reports.health import TONES
from gpuscope.reports.plan.figures import machine
from gpuscope.reports.plan.reasons import reason_text
from gpuscope.reports.profile import text
from gpuscope.reports.profile.report import summary_blocks
from gpuscope.reports.run_progress import roughly

_LONGEST_TITLE = 80


class Summary(NamedTuple):
    sentence: Paragraph
    figure: str = ""
    unit: str = ""
    figure_tone: Tone = ""
    footnote: str = ""


def cost_text(step: FirstStep, gpu_count: int) -> str:
    """Its time, where it runs unless that is on every GPU, and its download."""
    where = f" on {', '.join(device.title for device in step.devices)}" * (len(step.devices) < gpu_count)
    time = roughly(step.seconds).capitalize() + where
    if step.download_gb:
        return f"{time}, after set-up\n{step.download_gb:.1f} GB to download, {step.disk_gb:.1f} GB of disk"
    return f"{time} · nothing to download"


def score_summary(found: Score | NoScore) -> Summary:
    sentence, when = score.score_sentence(found), f"Measured on {date_of(found.result, '%Y-%m-%d')}."
    if isinstance(found, NoScore):
        return Summary(sentence, footnote=when)
    standing = f"{place_text(found.place)} cards on llama.cpp's scoreboards."
    told = Paragraph(f"{standing} {sentence.text}", sentence.tone)
    figure = score.score_figures(found).figures[0]
    return Summary(told, figure.text, f"{figure.label}, {figure.note}", footnote=when)


def check_summary(health: Health, change: DriverChange | None) -> Summary:
    hosts = ", ".join(dict.fromkeys(card.host for card in health.devices if card.host))
    when = f"Checked on {health.created:%Y-%m-%d}{f', on {hosts}' * bool(hosts)}."
    since = f" The driver has changed since, to {change.now}." if change else ""
    return Summary(Paragraph(health.summary), WORDS[health.verdict], "", TONES[health.verdict], when + since)


def runs_summary(running: Running) -> Summary:
    try:
        runs = running.runs()
    except Unplannable as missing:
        return Summary(Paragraph(f"{running.card.name}: {reason_text(missing)}", "muted"))
    fitting = [run for run in runs if run.best.fits]
    sentence = f"In the VRAM of {machine(running.card, running.count)}."
    largest = largest_that_fits(runs)
    if largest and (speed := largest.best.tokens_per_s):
        model = f"{largest.model.shape.name} in {largest.best.job.precision}"
        sentence += f" The largest at 4 bits or more is {model}, at about {number(speed.value)} tokens/s (modelled)."
    return Summary(Paragraph(sentence), str(len(fitting)), f"of {len(runs)} popular LLMs fit")


def profile_summary(profile: Profile) -> Summary:
    first = next(block for block in summary_blocks(profile) if isinstance(block, Paragraph))
    title = " ".join(text.title(profile).split())[:_LONGEST_TITLE]
    return Summary(Paragraph(first.text, first.tone), footnote=f"{title}, {moment(profile.created.timestamp())}")
