"""What runs on one user's GPUs: each model at the best precision that fits, or else with offload."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from gpuscope.model.text.parameters import ParameterError
from gpuscope.planner.defaults import precision_of
from gpuscope.planner.inputs.assumptions import Assumptions
from gpuscope.planner.inputs.market import GpuMarket, GpuOffer
from gpuscope.planner.inputs.questions import Runs
from gpuscope.planner.local.single_user import LocalModel, Setup, SingleUser, loses_quality
from gpuscope.planner.perf.engines import has_kernels
from gpuscope.spec.architectures.popular import POPULAR
from gpuscope.spec.architectures.shapes import Shape, Transformer

_SYSTEM_GB = 4
"""Of the RAM, for the operating system and the desktop."""


class ModelRun(NamedTuple):
    model: LocalModel
    setup: Setup
    best: SingleUser
    longest_context: int
    usual: "ModelRun | None" = None
    """The same at llama.cpp's usual quantization, where `best` is another."""


def largest_that_fits(runs: Iterable[ModelRun]) -> ModelRun | None:
    """At 4 bits or more. The runs have the largest model first."""
    return next((run for run in runs if run.best.fits and not loses_quality(run.best.job.precision)), None)


class Running:
    def __init__(
        self,
        question: Runs,
        shape: Shape | None,
        assumed: Assumptions,
        market: GpuMarket,
        own_models: Mapping[str, Transformer | None] | None = None,
    ) -> None:
        """The question names a GPU. With no `shape`, it takes the popular models."""
        if shape and not (isinstance(shape, Transformer) and shape.generates):
            raise ParameterError("model", f"must be a language model, and {shape.name} is none", "Fit plans it.")
        self.question, self.market, self.count = question, market, question.count or 1
        spec, *self.rivals = market.shortlist(question.gpu, first_is_one=True)
        if question.ram and spec.memory_type == "unified":
            spec = replace(spec, memory_gb=question.ram)
        elif question.ram:
            assumed = replace(assumed, host_gib=max(question.ram - _SYSTEM_GB, 0))
        self.card = market.offer(spec, assumed)
        popular = [
            each
            for each in POPULAR
            if not question.engine or has_kernels(question.engine, precision_of(None, each).name, spec)
        ]
        shapes = [shape] if isinstance(shape, Transformer) else popular
        self.models = _largest_first(shapes, question)
        self.own_models = _largest_first(filter(None, (own_models or {}).values()), question)
        self.unplanned = [name for name, each in (own_models or {}).items() if each is None]

    def runs(self) -> list[ModelRun]:
        """The largest model first. Raises Unplannable where the card lacks a figure."""
        return [self._best(model, self.card) for model in self.models]

    def own_runs(self) -> list[ModelRun]:
        """As `runs`, for the files that the user has."""
        return [self._run(model, model.usual) for model in self.own_models if model.usual]

    def _best(self, model: LocalModel, card: GpuOffer) -> ModelRun:
        fitting, usual = model.best(card, self.count), model.usual
        setup = fitting or usual or model.setups(card)[-1]
        beside = usual and setup != usual and setup.engine == usual.engine
        return self._run(model, setup)._replace(usual=self._run(model, usual) if usual and beside else None)

    def _run(self, model: LocalModel, setup: Setup) -> ModelRun:
        run = model.run(setup, self.card, self.count)
        too_large = run.memory.weights + run.memory.on_host > self.card.capacity_bytes
        return ModelRun(model, setup, run, 0 if too_large else model.longest_context(setup, self.card, self.count))


def _largest_first(shapes: Iterable[Transformer], question: Runs) -> list[LocalModel]:
    return [LocalModel(each, question) for each in sorted(shapes, key=lambda each: -each.parameters)]
