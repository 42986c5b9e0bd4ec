"""The batch search on recorded and synthetic curves. The plain search is the skipping one's yardstick."""

import random
from dataclasses import dataclass, field, replace

import pytest

from gpuscope.bench.batch_search import next_batch
from gpuscope.bench.request import Request
from gpuscope.bench.schedule import make_schedule
from gpuscope.model.devices import Device
from gpuscope.model.results import Figure
from gpuscope.spec.benchmarks import benchmarks
from gpuscope.spec.declaration import Sweep
from tests.made_results import made


@dataclass
class Card:
    """One workload on one card. A repeat takes the batch over its rate, unless `repeat_s` says otherwise."""

    rate: object
    first: int = 1
    growth: int = 2
    vram_gb: float = 80
    peak_gb: object = lambda batch: 1
    repeat_s: object = None
    fits: int = 10**6
    faults: dict = field(default_factory=dict)
    budget_ms: float | None = None

    def measure(self, batch):
        if batch in self.faults or batch > self.fits or self.peak_gb(batch) > self.vram_gb:
            return made("card", None, batch=batch, status=self.faults.get(batch, "out_of_memory"))
        rate = self.rate(batch)
        metrics = {"images_per_s": rate, "peak_memory_bytes": 1e9 * self.peak_gb(batch)}
        metrics |= {"token_p95_ms": 1000 * batch / rate} if self.budget_ms else {}
        return made(
            "card",
            rate,
            batch=batch,
            settings={"budget_ms": self.budget_ms} if self.budget_ms else {},
            system={"memory_bytes": int(1e9 * self.vram_gb)},
            metrics={name: Figure(value, "") for name, value in metrics.items()},
            samples_s=[self.repeat_s(batch) if self.repeat_s else batch / rate],
        )

    def search(self, search="best", may_skip=True, maximum=4096):
        tried, batch = [], self.first
        while batch:
            assert batch not in [result.batch for result in tried]
            tried.append(self.measure(batch))
            batch = next_batch(tried, Sweep(search=search, growth=self.growth, may_skip=may_skip), maximum)
        return [result.batch for result in tried]

    def best(self, batches):
        return max(self.measure(batch).value("images_per_s") or 0 for batch in batches)

    def headline_ratio(self):
        return self.best(self.search()) / self.best(self.search(may_skip=False))


def linear(fixed_s, sample_s):
    return lambda batch: batch / (fixed_s + sample_s * batch)


def recorded(vram_gb, rates, peaks_gb, repeats_s=None):
    first, second, *_ = rates

    def by_batch(values):
        return dict(zip(rates, values, strict=True)).__getitem__

    return Card(
        rates.__getitem__, first, second // first, vram_gb, by_batch(peaks_gb), repeats_s and by_batch(repeats_s)
    )


# From default runs with the plain search.
_SD_GB, _RESNET_GB, _LLM_GB = (2.71, 3.18, 4.12, 6.01, 9.79), (3.25, 6.12, 11.8, 23.3), (2.6, 2.77, 3.47, 5.07, 9.15)
RECORDED = {
    "H100 diffusion": recorded(85, {1: 2.808, 2: 3.570, 4: 4.016, 8: 4.277, 16: 4.353}, _SD_GB),
    "H200 diffusion": recorded(150, {1: 2.960, 2: 3.782, 4: 4.306, 8: 4.551, 16: 4.646}, _SD_GB),
    "H100 training": recorded(85, {64: 4303, 128: 4735, 256: 5004, 512: 5179}, _RESNET_GB),
    "H200 training": recorded(150, {64: 4975, 128: 5672, 256: 6140, 512: 6390}, _RESNET_GB),
    "H100 llm": recorded(
        85, {1: 590.9, 4: 2265, 16: 8650, 64: 26310, 256: 52680}, _LLM_GB, (0.218, 0.234, 0.272, 0.453, 1.22)
    ),
    "H200 llm": recorded(
        150, {1: 674.6, 4: 2597, 16: 9864, 64: 28980, 256: 54140}, _LLM_GB, (0.192, 0.205, 0.242, 0.422, 1.2)
    ),
}


@pytest.mark.parametrize("name", RECORDED)
def test_three_batches_find_a_recorded_headline(name):
    card = RECORDED[name]
    expected = {"diffusion": [1, 4, 16], "training": [64, 128, 512], "llm": [1, 16, 256]}
    assert card.search() == expected[name.split()[1]]
    assert 1 <= card.headline_ratio() <= 1.02


def test_a_skipped_batch_is_measured_where_it_decides_whether_to_go_on():
    """An H200's ResNet-50: the last doubling gained 3.9%, and the skipped batch's bounds allowed 4.2 to 5.2%."""
    rates = {64: 5038, 128: 5694, 256: 6168, 512: 6407, 1024: 6592}
    assert recorded(150, rates, (*_RESNET_GB, 46.2)).search() == [64, 128, 512, 256]
    assert recorded(150, rates | {256: 6090}, (*_RESNET_GB, 46.2)).search() == [64, 128, 512, 256, 1024]


@pytest.mark.parametrize("name", RECORDED)
@pytest.mark.parametrize("vram_gb", [4, 8, 12, 24])
def test_a_small_card_keeps_its_headline_and_runs_out_of_memory_only_at_the_end(name, vram_gb):
    card = replace(RECORDED[name], vram_gb=vram_gb)
    assert 1 <= card.headline_ratio() <= 1.02
    too_large = [batch for batch in card.search() if card.measure(batch).status != "ok"]
    assert too_large in ([], card.search()[-1:])


@pytest.mark.parametrize(
    ("card", "batches"),
    [
        pytest.param(Card(linear(0.3, 3.0)), [1, 2], id="slow"),
        pytest.param(Card(linear(30, 30)), [1], id="very slow"),
        pytest.param(Card(linear(0.002, 0.002), first=64), [64, 128], id="saturated at once"),
        pytest.param(Card({64: 1500, 128: 1400}.__getitem__, first=64), [64, 128], id="falling"),
        pytest.param(Card(linear(0.1, 0), first=64), [64, 128, 512, 1024], id="never saturated"),
        pytest.param(Card(linear(0.1, 0)), [1, 4, 16], id="never saturated from batch 1"),
        pytest.param(Card(linear(0.1, 0), fits=10), [1, 4, 16, 8], id="VRAM that others hold"),
        pytest.param(Card(linear(0.1, 0), fits=1), [1, 4, 2], id="room for one"),
        pytest.param(Card(linear(0.1, 0), faults={16: "invalid"}), [1, 4, 16, 8], id="a fault"),
        pytest.param(Card(linear(0.1, 0), first=64, fits=20), [64, 32, 16], id="the first is too large"),
        pytest.param(Card(linear(0.1, 0), first=4, fits=0), [4, 2, 1], id="nothing fits"),
        pytest.param(Card({1: 2.8, 2: 3.6, 4: 4, 8: 4.3, 16: 3.9}.__getitem__), [1, 4, 16, 8], id="a dip at the end"),
        pytest.param(Card({1: 2.8, 2: 3.6, 4: 2.9}.__getitem__), [1, 4, 2], id="a dip after a skipped peak"),
    ],
)
def test_it_finds_the_plain_searchs_headline(card, batches):
    assert card.search() == batches
    assert card.best(batches) == card.best(card.search(may_skip=False))


def test_a_dip_that_ends_the_plain_search_may_be_passed():
    card = Card({1: 2.8, 2: 2.7, 4: 4.0, 8: 4.3, 16: 4.4}.__getitem__)
    assert (card.search(may_skip=False), card.search()) == ([1, 2], [1, 4, 16])


def test_it_stops_when_cancelled_and_at_the_largest_batch_allowed():
    assert Card(linear(0.1, 0), faults={4: "cancelled"}).search() == [1, 4]
    assert Card(linear(0.1, 0)).search(maximum=10) == [1, 4, 8]


@pytest.mark.parametrize(("budget_ms", "batches"), [(33, [1, 16, 256]), (3, [1, 16, 256, 64]), (1.8, [1, 16, 256, 4])])
def test_a_skipped_batch_is_measured_where_it_may_be_the_best_within_the_tpot_budget(budget_ms, batches):
    assert replace(RECORDED["H100 llm"], budget_ms=budget_ms).search() == batches


def drawn_card(seed):
    """A fixed cost and a cost per sample that add or overlap, perhaps a rate that falls late, and noise of ±0.25%."""
    draw = random.Random(seed)
    first, growth = draw.choice([(1, 2), (64, 2), (1, 4)])
    sample_s = 10 ** draw.uniform(-2.5, 0.5) / first
    fixed_s, overlap = first * sample_s * 10 ** draw.uniform(-2, 2), draw.choice([1, 1, 1.5, 3])
    falls_from, fall = first * growth ** draw.randint(1, 4), draw.choice([1, 1, 0.9, 0.3])
    noise = {first * growth**step: draw.uniform(0.9975, 1.0025) for step in range(5)}
    sample_gb = 10 ** draw.uniform(-1.5, 0.5) / first

    def rate(batch):
        seconds = (fixed_s**overlap + (sample_s * batch) ** overlap) ** (1 / overlap)
        return batch / seconds * noise[batch] * fall ** ((batch > falls_from) + (batch > falls_from * growth))

    return Card(rate, first, growth, draw.choice([8, 24, 80]), lambda batch: 2 + sample_gb * batch)


def test_over_many_curves_it_loses_no_headline_and_measures_fewer_batches():
    cards = [drawn_card(seed) for seed in range(500)]
    assert min(card.headline_ratio() for card in cards) >= 0.98
    assert sum(len(card.search()) for card in cards) < sum(len(card.search(may_skip=False)) for card in cards)


def test_the_plain_search_stops_when_doubling_stops_paying():
    assert Card(lambda batch: min(batch, 4)).search(may_skip=False) == [1, 2, 4, 8]
    assert Card(lambda batch: batch, fits=2).search(may_skip=False) == [1, 2, 4]


def test_the_search_for_the_largest_batch_closes_in_on_it():
    tried = Card(lambda batch: 1, fits=45).search("largest", may_skip=False)
    assert max(batch for batch in tried if batch <= 45) >= 45 / 1.1
    assert len(tried) <= 11


@pytest.mark.parametrize(
    ("kind", "given", "skips"),
    [
        ("gpu", {}, {True}),
        ("gpu", {"preset": "full"}, {False}),
        ("gpu", {"overrides": {"batch": [1, 2]}}, set()),
        ("cpu", {}, set()),
    ],
)
def test_only_the_quick_presets_own_search_skips(kind, given, skips):
    device = Device(id="1", kind=kind, name="card", index=0)
    cases = make_schedule(Request(["diffusion", "training", "llm"], **given), [device], benchmarks()).cases
    assert {case.search.may_skip for case in cases if case.search} == skips
