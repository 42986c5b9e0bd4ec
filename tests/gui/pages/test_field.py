import pytest
from PySide6.QtWidgets import QApplication, QFileDialog

from gpuscope.bench.request import Request
from gpuscope.devices.local import local_source
from tests.fake_nvml import FakeNvml, h100
from tests.field_results import measured, write_log
from tests.scripted_worker import stand_in


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return h100()


@pytest.fixture
def source(gpu):
    return local_source(FakeNvml(gpu))


def test_an_imported_log_leads_compare_and_goes_on_to_the_field_and_a_card(
    qtbot, window, context, tmp_path, monkeypatch
):
    context.results.add(measured(186, device="NVIDIA GeForce RTX 4090"))
    window.importer.open([write_log(tmp_path / "half.md", 0.5)])
    qtbot.waitUntil(lambda: not window.importer.busy)
    page = window.pages.open("compare")
    field = page.ranking.field
    assert field.answer.blocks[1].text == "RTX 3090 is slower than it should be."
    field.table.select_keys(field.table.table.keys[1:])
    assert field.answer.blocks[1].text == "RTX 4090 is as fast as it should be."

    field.result_card.click()
    dialog = QApplication.activeModalWidget()
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "card.png"), ""))
    dialog.save.click()
    dialog.close()
    assert (tmp_path / "card.png").read_bytes().startswith(b"\x89PNG")

    field.whole_field.click()
    assert [bar.label for bar in page.charts.bars.plot.block.bars if bar.highlight] == ["RTX 4090"]


def test_the_verdict_heads_a_finished_run(window, context):
    panel = window.pages.open("run").results
    context.runs.results = [measured(45, settings={"n_gpu_layers": 24})]
    context.runs.ended.emit()
    verdict, cause, no_score = (block.text for block in panel.answer.blocks[1:])
    assert "slower than it should be" in verdict
    assert no_score.startswith("No score: some of the model's layers")
    assert "9 of the model's 33 layers were left on the CPU" in cause


def test_a_power_sweep_waits_for_each_limit(qtbot, window, context, gpu, monkeypatch):
    stand_in(monkeypatch.setattr)
    panel = window.pages.open("run").results
    context.runs.start(Request(["training"], overrides={"batch": [1]}))
    qtbot.waitUntil(lambda: not context.runs.running and bool(context.feed.readings), timeout=60_000)
    panel.sweep_button.click()
    assert panel.sweep.limits.text() == "700, 595, 490, 385"
    panel.sweep.limits.setText("500, 400")
    panel.sweep.start_button.click()
    assert panel.sweep.command.text().endswith("nvidia-smi -i 0 -pl 500")
    assert not context.runs.running

    # The limit is set in a terminal, and the window may be minimized meanwhile.
    monkeypatch.setattr("gpuscope.gui.services.feed.Feed._rest_s", lambda feed: 600 * feed._is_resting)
    window.showMinimized()
    context.feed.refresh()
    gpu.answers["EnforcedPowerLimit"] = 500_000
    qtbot.waitUntil(lambda: panel.sweep.command.text().endswith("-pl 400"), timeout=60_000)
    assert [result.system.power_limit_w for result in context.results.summaries()] == [700, 500]
    assert any("Speed against power limit" in getattr(block, "title", "") for block in panel.view.blocks)
    panel.sweep.close_button.click()
    assert panel.sweep.command.text().endswith("-pl 700")


def test_the_page_opens_on_the_cards_stored_score(qtbot, window, context, gpu):
    own = {"device": gpu.answers["Name"], "system": {"device_ids": (gpu.uuid,), "power_limit_w": 700}}
    context.results.add_all([measured(252.016, **own), measured(10170.8, "pp512", **own)])
    page = window.pages.open("run")
    qtbot.waitUntil(page.results.answer.isVisible)
    assert page.results.answer.blocks[0].figures[0].text == "100"
    assert page.results.card_button.isEnabled()
    page.options_button.click()
    assert (page.results.answer.isVisible(), page.summary.isVisible()) == (False, True)


def test_a_failed_run_offers_doctor(qtbot, window, context):
    trouble = window.pages.open("run").results.trouble
    context.runs.results = [measured(1, status="failed", message="It crashed.\nA traceback")]
    context.runs.ended.emit()
    assert trouble.label.text().endswith("It crashed.")
    trouble.button.click()
    assert window.pages.is_open("doctor")
