"""The time left in a run, from the declarations' estimates, corrected by how this machine has kept to them."""

import time
from collections.abc import Callable, Iterable

from gpuscope.bench.batch_search import MAX_STEPS
from gpuscope.bench.schedule import Case

_SEARCH_STEP_S = 9.0
_PRIOR_S = 30.0
"""The pace starts at 1 with this much weight, so that one slow start does not scale the whole run."""


def expected_s(case: Case, tried: int = 0) -> float:
    """With the batch search that may follow, of which `tried` steps are done."""
    steps = 0 if not case.search else MAX_STEPS // 2 if case.search.may_skip else MAX_STEPS - 1
    return _own_s(case, tried) + max(0, steps - tried) * _own_s(case, 1)


def _own_s(case: Case, tried: int) -> float:
    """A search step finds the worker started and the model built, but each batch is compiled anew."""
    return _SEARCH_STEP_S if tried and case.mode != "compiled" else case.estimate.seconds


class TimeLeft:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._began = self._case_began = self._reported_end = clock()
        self._expected_so_far_s = self._case_s = self._later_s = self._fraction = 0.0

    def begin(self, case: Case, tried: int, later: Iterable[Case]) -> None:
        self._expected_so_far_s += self._case_s
        self._case_began = self._reported_end = self._clock()
        if not self._expected_so_far_s:
            # A health check makes all its runs at once, and one may wait for minutes.
            self._began = self._case_began
        self._case_s = _own_s(case, tried)
        self._later_s = expected_s(case, tried) - self._case_s + sum(map(expected_s, later))

    def report(self, remaining_s: float) -> None:
        """The worker's own estimate for the current case."""
        self._reported_end = self._clock() + remaining_s

    def read(self) -> tuple[float, float]:
        """The fraction done, which never falls, and the seconds left."""
        now = self._clock()
        pace = (self._case_began - self._began + _PRIOR_S) / (self._expected_so_far_s + _PRIOR_S)
        this_s = max(self._case_began + pace * self._case_s - now, self._reported_end - now, 1.0)
        remaining_s = this_s + pace * self._later_s
        self._fraction = max(self._fraction, 1 - remaining_s / (now - self._began + remaining_s))
        return self._fraction, remaining_s
