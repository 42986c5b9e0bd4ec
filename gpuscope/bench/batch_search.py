"""The batch search: which batch to try next, from the results so far.

A search that may skip aims for the batch at which the plain one ends, and leaves out steps on the way there.
It predicts them from lines through the measured ones, since time and memory grow about linearly with the batch.
"""

from collections.abc import Callable, Mapping, Sequence

from gpuscope.model.results import Result
from gpuscope.spec.declaration import Sweep

WORTHWHILE_GAIN = 1.05
MAX_STEPS = 4
"""Of the search for the best batch. The search for the largest has no such limit."""
_SLOWEST_REPEAT_S = 4.0
"""The search for the best batch is meant to be short, so it does not go on from a repeat that took longer."""
_CLOSE_ENOUGH = 1.1
_TOLERANCE = 1.015
"""A skipped batch is measured after all if it could beat the best by more than this. With noise, that is 2%."""
_SAFE_VRAM_SHARE = 0.5
"""For the tensors of a batch that is skipped to. Graph pools take more, and running out costs a new worker."""

_Fitted = Mapping[int, Result]
"""The successful results by their batch, from the smallest up."""


def next_batch(tried: Sequence[Result], sweep: Sweep, maximum: int) -> int | None:
    """`tried` holds one setting's results at each batch so far, in the order in which they ran."""
    if sweep.may_skip and tried[0].status == "ok" and tried[0].headline:
        return _next_with_skipping(tried, sweep.growth, maximum)
    fitted = [_batch(result) for result in tried if result.status == "ok"]
    too_large = [_batch(result) for result in tried if result.status != "ok"]
    if tried[-1].status not in ("ok", "out_of_memory"):
        return None
    if not fitted:
        return min(too_large) // 2 or None
    if too_large:
        low, high = max(fitted), min(too_large)
        return (low + high) // 2 if sweep.search == "largest" and high > max(low + 1, low * _CLOSE_ENOUGH) else None
    if sweep.search == "best" and (len(tried) > MAX_STEPS or _gain_too_small(tried)):
        return None
    grown = max(fitted) * sweep.growth
    return grown if grown <= maximum else None


def _gain_too_small(tried: Sequence[Result]) -> bool:
    if _repeat_s(tried[-1]) > _SLOWEST_REPEAT_S:
        return True
    rates = [_rate(result) for result in tried if result.headline]
    return len(rates) > 1 and rates[-1] < rates[-2] * WORTHWHILE_GAIN


def _next_with_skipping(tried: Sequence[Result], growth: int, maximum: int) -> int | None:
    if tried[-1].status == "cancelled":
        return None
    fitted = {_batch(result): result for result in sorted(tried, key=_batch) if result.status == "ok"}
    batches, top = {_batch(result) for result in tried}, max(fitted)
    largest = min(maximum, min(fitted) * growth**MAX_STEPS)
    if top * growth <= largest and top * growth not in batches and _may_gain(fitted, growth):
        # Two results give the batch between them no useful upper bound, and there the search goes on.
        if len(fitted) > 2 and top // growth not in batches and not _surely_gains(fitted, growth):
            return top // growth
        skips = top == max(batches) and top * growth**2 <= largest and _can_skip_next(fitted, growth)
        return top * growth**2 if skips else top * growth
    skipped = (batch * growth for batch in reversed(fitted) if batch < top and batch * growth not in batches)
    return next((batch for batch in skipped if _could_matter(fitted, batch, growth)), None)


def _may_gain(fitted: _Fitted, growth: int) -> bool:
    """Whether the plain search might go on from the largest batch."""
    top = max(fitted)
    if _repeat_s(fitted[top]) > _SLOWEST_REPEAT_S:
        return False
    if len(fitted) == 1:
        return True
    before = top // growth
    rate_before = _rate(fitted[before]) if before in fitted else _rate_bounds(fitted, before)[0]
    return _rate(fitted[top]) >= rate_before * WORTHWHILE_GAIN


def _surely_gains(fitted: _Fitted, growth: int) -> bool:
    """Whether it would, however fast the skipped batch before the largest is."""
    top = max(fitted)
    return _rate(fitted[top]) >= _rate_bounds(fitted, top // growth)[1] * WORTHWHILE_GAIN


def _can_skip_next(fitted: _Fitted, growth: int) -> bool:
    """Whether the next batch would only lead to the one after it, and a wrong guess would cost little."""
    known, top = list(fitted.values())[-2:], max(fitted)
    following, target = top * growth, top * growth**2
    room_bytes = _SAFE_VRAM_SHARE * (known[-1].system.memory_bytes or 0)
    if _predict(known, _peak_bytes, target) > room_bytes or _predict(known, _repeat_s, target) > _SLOWEST_REPEAT_S:
        return False
    if len(known) == 1:
        # Batch 1 leaves most of a fast GPU idle. Any other first batch was chosen to load one, and may be the best.
        return top == 1
    return following / _predict(known, _time, following) >= _rate(known[-1]) * WORTHWHILE_GAIN


def _could_matter(fitted: _Fitted, skipped: int, growth: int) -> bool:
    """Whether it could be the fastest batch, or the fastest within a TPOT budget."""
    below, above = fitted[skipped // growth], fitted[skipped * growth]
    if _within_budget(below) and not _within_budget(above):
        return True
    return _rate_bounds(fitted, skipped)[1] > _TOLERANCE * max(map(_rate, fitted.values()))


def _rate_bounds(fitted: _Fitted, skipped: int) -> tuple[float, float]:
    """Its lowest and highest rate, provided that time against batch bends one way around it.

    Its time then lies between the line through its neighbours and the line through the two results on one side.
    """
    below = [result for batch, result in fitted.items() if batch < skipped][-2:]
    above = [result for batch, result in fitted.items() if batch > skipped][:2]
    side = max(below, above, key=len)
    extrapolated = _predict(side, _time, skipped) if len(side) > 1 else 0
    # A larger batch takes no less time.
    times = _predict([below[-1], above[0]], _time, skipped), max(extrapolated, _time(below[-1]))
    return skipped / max(times), skipped / min(times)


def _predict(known: Sequence[Result], amount: Callable[[Result], float], batch: int) -> float:
    """On the line through two results, or in proportion to one, which is the worst case. It never falls."""
    first, last = known[0], known[-1]
    if first is last:
        return amount(last) * batch / _batch(last)
    slope = (amount(last) - amount(first)) / (_batch(last) - _batch(first))
    return amount(last) + max(slope, 0) * (batch - _batch(last))


def _within_budget(result: Result) -> bool:
    return (result.value("token_p95_ms") or 0) <= float(result.parameters.get("budget_ms", 0))


def _rate(result: Result) -> float:
    return result.metrics[result.headline or ""].value


def _time(result: Result) -> float:
    """Proportional to the time of the work that the headline counts, which for `llm` is the decode alone."""
    return _batch(result) / _rate(result)


def _repeat_s(result: Result) -> float:
    return min(result.samples_s, default=0)


def _peak_bytes(result: Result) -> float:
    return result.value("peak_memory_bytes") or 0


def _batch(result: Result) -> int:
    return int(result.parameters["batch"])
