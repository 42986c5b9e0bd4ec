"""The models that run on a GPU: in VRAM, with offload, or not at all."""

from typing import Any

from gpuscope.model.units import DASH, GIB, number
from gpuscope.planner.inputs import assumptions
from gpuscope.planner.inputs.evidence import Measurement, measured_with
from gpuscope.planner.local.runs import ModelRun, Running, largest_that_fits
from gpuscope.planner.local.single_user import PROMPT, RESPONSE, USUAL, loses_quality
from gpuscope.planner.local.upgrades import Upgrades
from gpuscope.planner.ranges import MEMORY_SPREAD, is_tight
from gpuscope.planner.reasons import Unplannable
from gpuscope.reports.blocks import Block, Cell, Column, KeyFigure, KeyFigures, Paragraph, Report, Table, number_cell
from gpuscope.reports.plan import breakdown, evidence, headline
from gpuscope.reports.plan.breakdown import PlanAnswer
from gpuscope.reports.plan.figures import ENGINE_NAMES, gib, machine, ranged_cell, span
from gpuscope.reports.plan.local.own_models import own_models_table, second_card_sentence
from gpuscope.reports.plan.local.upgrades import upgrade_data, upgrades_sentence, upgrades_table
from gpuscope.reports.plan.reasons import reason_text, reason_texts

_SIZE = Column("Size", "B", True, "Billions of parameters. The largest is first.")
_SPEED = Column("Tokens/s", "", True, f"For one user, after a prompt of {PROMPT} tokens. Beneath it is its range.")
_NORMAL = "To see whether your card is as fast as it should be, measure it: Benchmark, or `gpuscope run llama-bench`."
_PREFILL = Column("Prefill", "tokens/s", True, "How fast it reads a prompt.")


def runs_answer(running: Running) -> PlanAnswer:
    card, currency = running.card, running.market.prices.currency
    title, asked = f"What runs on {machine(card, running.count)}", {"gpu": card.name, "count": running.count}
    try:
        runs, own = running.runs(), running.own_runs()
    except Unplannable as missing:
        hint = " Give it as its RAM." * (card.unified and missing.cause == "vram")
        lead = Paragraph(f"{card.name}: {reason_text(missing)}{hint}", "warning", lead=True)
        return PlanAnswer(Report(title, [lead]), {**asked, "models": [], "own_models": [], "upgrades": []}, found=False)

    upgrades = Upgrades(running, runs)
    options, unknown = upgrades.options()
    more = next((option for option in options if option.kind == "more"), None)
    with_more = [run.model.run(run.setup, card, more.count) for run in own] if more else []
    fitting = [run for run in runs if run.best.fits]
    offloaded = [run for run in runs if not run.best.fits and run.best.tokens_per_s]
    too_large = [run for run in runs if not run.best.tokens_per_s]
    tried = (run for each in runs for run in (each, each.usual) if run and run.best.tokens_per_s)
    shown = list(dict.fromkeys(row for run in tried for row in _measured(running, run)))
    blocks: list[Block] = [
        *(_one_model(running, runs[0]) if len(runs) == 1 else _all_models(running, runs, own)),
        *breakdown.slots_warning(card, running.count),
        *upgrades_sentence(running, options, upgrades.reference, second_card_sentence(own, with_more)),
        _conditions(running, runs),
        *own_models_table(running, own, with_more),
        *([_fitting_table(running, fitting)] if fitting else []),
        *([_offload_table(offloaded)] if offloaded else []),
        *upgrades_table(running, options, upgrades.reference, len(fitting)),
        *breakdown.not_ranked(reason_texts(unknown)),
        *([_too_large_table(running, too_large)] if too_large else []),
        *evidence.evidence_table(shown),
        breakdown.basis_table(_rates(running, offloaded), card.assumed, [assumptions.MEMORY], currency),
    ]
    data = {
        **asked,
        "context": running.question.context,
        "usable_bytes": round(card.capacity_bytes),
        "models": [_data(run) for run in runs],
        "own_models": [_data(run) for run in own],
        "upgrades": [upgrade_data(option, upgrades.reference) for option in options],
        "not_ranked": reason_texts(unknown),
        **evidence.evidence_data(shown),
    }
    defaults: dict[str, object] = {
        "ram": card.spec.memory_gb if card.unified else f"{card.assumed.host_gib:g} free, assumed",
        "engine": runs[-1].best.job.engine if runs else None,
        "cache_bits": int(runs[-1].best.job.kv_bytes * 8) if runs else None,
    }
    return PlanAnswer(Report(title, blocks), data, defaults=defaults)


def _one_model(running: Running, run: ModelRun) -> list[Block]:
    best, hardware = run.best, machine(running.card, running.count)
    used = best.memory.total if best.fits else _whole_bytes(running, run)
    label = "VRAM needed" if not best.fits else "VRAM" + " per GPU" * (running.count > 1)
    figures = [headline.modelled_figure(label, MEMORY_SPREAD.around(used / GIB), "GiB")]
    if best.tokens_per_s:
        figures.insert(
            0, headline.modelled_figure("Speed" + " with offload" * (not best.fits), best.tokens_per_s, "tokens/s")
        )
    if best.fits:
        figures.append(
            KeyFigure("Longest context", f"{run.longest_context:,}", run.longest_context, "tokens", "modelled")
        )
    verdict = f"fits on {hardware}" if best.fits else f"does not fit on {hardware}"
    offload = ", but runs with offload" * bool(best.tokens_per_s and not best.fits)
    lossy = " At under 4 bits it loses quality." * _lossy(run)
    text = f"{run.model.shape.name} in {best.job.precision} {verdict}{offload}.{lossy}"
    return [KeyFigures(figures), Paragraph(text, lead=True)]


def _all_models(running: Running, runs: list[ModelRun], own: list[ModelRun]) -> list[Block]:
    hardware = machine(running.card, running.count)
    figures = [_share_that_fits(label, each) for label, each in (("Your", own), ("Popular", runs)) if each]
    largest = largest_that_fits(runs)
    if largest is None or largest.best.tokens_per_s is None:
        return [KeyFigures(figures), Paragraph(f"No popular model fits on {hardware} at 4 bits or more.", lead=True)]
    name = largest.model.shape.name
    label = f"{name} in {largest.best.job.precision}"
    figures.append(headline.modelled_figure(label, largest.best.tokens_per_s, "tokens/s", "For one user."))
    text = f"On {hardware}, the largest popular model at 4 bits or more is {name}."
    return [KeyFigures(figures), Paragraph(text, lead=True)]


def _share_that_fits(whose: str, runs: list[ModelRun]) -> KeyFigure:
    fitting = sum(run.best.fits for run in runs)
    offloaded = sum(bool(run.best.tokens_per_s) for run in runs) - fitting
    note = f"{offloaded} {'more ' * bool(fitting)}with offload" if offloaded else "in VRAM"
    return KeyFigure(f"{whose} models that fit", f"{fitting} of {len(runs)}", note=note, tip="Modelled.")


def _conditions(running: Running, runs: list[ModelRun]) -> Paragraph:
    card, question = running.card, running.question
    engines = [ENGINE_NAMES[name] for name in sorted({run.best.job.engine for run in runs}, reverse=True)]
    engine = " and, for offload, ".join(engines).replace("llama.cpp", "llama.cpp (Ollama, LM Studio)")
    shorter = ", or a model's own limit" * any(run.model.context < question.context for run in runs)
    sentences = [f"Modelled for one user in {engine}, with room for a context of {question.context:,} tokens{shorter}."]
    if card.unified:
        sentences.append(f"Its GPU may use {gib(card.capacity_bytes)}.")
        sentences += ["That is with the most memory that it is sold with: give yours as RAM."] * (not question.ram)
    elif not all(run.best.fits for run in runs):
        free = f"{card.assumed.host_gib:g}"
        known, guessed = f"may take {free} GB of the RAM", f"assumes {free} GiB of free RAM"
        sentences.append(f"Offload {known}." if question.ram else f"Offload {guessed}: give your RAM to be sure.")
    sentences += ["A laptop with a low power limit is slower."] * (card.spec.form == "laptop")
    return Paragraph(" ".join(sentences), "muted")


def _fitting_table(running: Running, runs: list[ModelRun]) -> Table:
    usable, beside = running.card.capacity_bytes, any(run.usual for run in runs)
    columns = [
        Column("Model"),
        _SIZE,
        Column("Precision", help="The widest that leaves room for the context."),
        Column("VRAM", "GiB", True, "Per GPU, at this context. Tight means that the top of its range would not fit."),
        Column("Context", "tokens", True, "The longest that fits at this precision, up to the model's own limit."),
        _SPEED,
        *[Column(f"In {USUAL}", "tokens/s", True, "What Ollama and LM Studio download, and its longest context.")]
        * beside,
        _PREFILL,
    ]
    rows = []
    for run in runs:
        used, best = run.best.memory.total, run.best
        tight = "tight" * is_tight(used, usable)
        decode, prefill = _speeds(run)
        limit = "its limit" * (run.longest_context == run.model.shape.context)
        rows.append(
            [
                *_name_and_size(run),
                Cell(best.job.precision, note="loses quality" * _lossy(run), tone="warning" if _lossy(run) else ""),
                Cell(number(used / GIB), used / GIB, tight, bar=used / usable),
                Cell(f"{run.longest_context:,}", run.longest_context, limit),
                decode,
                *[_usual_cell(run)] * beside,
                prefill,
            ]
        )
    notes = [f"Speeds are for {PROMPT} tokens in and {RESPONSE} out, and fall as the context fills.", _NORMAL]
    return Table(columns, rows, "Fits in VRAM (modelled)", notes)


def _offload_table(runs: list[ModelRun]) -> Table:
    columns = [
        Column("Model"),
        _SIZE,
        Column("Precision"),
        Column("In RAM", "GiB", True, "What does not fit in VRAM. The CPU computes it."),
        _SPEED,
        _PREFILL,
    ]
    rows = [
        [
            *_name_and_size(run),
            Cell(run.best.job.precision),
            number_cell(run.best.offloaded_bytes / GIB),
            *_speeds(run),
        ]
        for run in runs
    ]
    note = (
        "An MoE's speed is with its experts on the CPU (llama.cpp's --n-cpu-moe). With whole layers there it is less."
    )
    return Table(columns, rows, "Runs with offload (modelled)", [note] * any(run.model.shape.moe for run in runs))


def _too_large_table(running: Running, runs: list[ModelRun]) -> Table:
    columns = [Column("Model"), _SIZE, Column("Precision"), Column("Needs", "GiB", True, "In all.")]
    rows = [
        [
            Cell(run.model.shape.name),
            number_cell(run.model.shape.parameters / 1e9),
            Cell(run.best.job.precision),
            number_cell(_whole_bytes(running, run) / GIB),
        ]
        for run in runs
    ]
    return Table(columns, rows, "Too large (modelled)")


def _name_and_size(run: ModelRun) -> list[Cell]:
    shape = run.model.shape
    active = f"MoE, {number(shape.active_parameters / 1e9)} B active" if shape.moe else ""
    return [Cell(shape.name, note=active), number_cell(shape.parameters / 1e9)]


def _speeds(run: ModelRun) -> list[Cell]:
    assert run.best.tokens_per_s and run.best.prefill_tokens_per_s
    return [ranged_cell(run.best.tokens_per_s), ranged_cell(run.best.prefill_tokens_per_s)]


def _usual_cell(run: ModelRun) -> Cell:
    usual = run.usual or run
    if usual.best.job.precision != USUAL:
        return Cell(DASH, tip=f"It comes in {run.best.job.precision} alone.", tone="muted")
    if (speed := usual.best.tokens_per_s) is None:
        return Cell(DASH, tip="It does not fit.", tone="muted")
    note = f"context {usual.longest_context:,}" if usual.best.fits else "with offload"
    return Cell(number(speed.value), speed.value, note, f"Modelled: {span(speed)}.")


def _lossy(run: ModelRun) -> bool:
    return loses_quality(run.best.job.precision)


def _whole_bytes(running: Running, run: ModelRun) -> float:
    return running.card.capacity_bytes * running.count + run.best.offloaded_bytes


def _measured(running: Running, run: ModelRun) -> list[Measurement]:
    job = run.best.job
    return [
        row
        for row in measured_with(job.shape, job.precision, running.card.spec)
        if (row.metric, row.count) == ("decode_tokens_per_s", running.count)
        and row.software.startswith(job.engine)
        and run.best.fits != ("offload" in row.parallelism)
    ]


def _rates(running: Running, offloaded: list[ModelRun]) -> list[breakdown.PlanInput]:
    card = running.card
    host = breakdown.PlanInput("Host RAM bandwidth (GB/s)", card.assumed.host_gb_per_s, "an assumption")
    return [breakdown.plan_input("Memory bandwidth (GB/s)", card.memory_gb_per_s), *[host] * bool(offloaded)]


def _data(run: ModelRun) -> dict[str, Any]:
    best = run.best
    speeds = [
        breakdown.PlanFigure("tokens_per_s", "", best.tokens_per_s, "", ""),
        breakdown.PlanFigure("prefill_tokens_per_s", "", best.prefill_tokens_per_s, "", ""),
    ]
    return {
        "model": run.model.shape.name,
        "parameters": run.model.shape.parameters,
        "engine": best.job.engine,
        "precision": best.job.precision,
        "fits": best.fits,
        "longest_context": run.longest_context,
        **breakdown.figure_data(speeds),
        "offloaded_bytes": round(best.offloaded_bytes),
        "memory_bytes": breakdown.memory_data(best.memory),
        **({"usual": _data(run.usual)} if run.usual else {}),
    }
