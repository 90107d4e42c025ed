"""A trained client's variants as ONNX files: built, measured, chosen and written."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from export.graph import CHECKED_BATCHES, to_onnx
from export.onnx_model import OnnxModel, metadata
from fedmrl.data.samples import Dataset
from fedmrl.errors import InputError
from fedmrl.files import write_atomic
from fedmrl.learner import Learner


@dataclass(frozen=True)
class Built:
    """One file, and what was measured on that very file."""

    variant: str
    precision: str
    size: int
    latency_ms: float
    """For one sample on one thread of this machine."""
    validation: float | None
    test: float | None
    content: bytes = field(repr=False)
    fp32: "Built | None" = None
    """For an int8 file, the one that it was made from."""


class TooSlow(InputError):
    def __init__(self, fastest: Built, bound: float) -> None:
        super().__init__(
            f"{fastest.variant} takes {fastest.latency_ms:.3g} ms a sample here, over the bound of {bound:g} ms, "
            "and no allowed variant is faster. Raise --latency-ms."
        )
        self.fastest = fastest


def export_model(
    learner: Learner,
    data: Dataset,
    path: str | Path,
    variant: str = "auto",
    *,
    int8: bool = False,
    latency_ms: float | None = None,
) -> Built:
    """Write `variant` to `path`. `auto` is the best on validation data of those within `latency_ms`."""
    path = Path(path)
    if path.suffix.lower() != ".onnx" or path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{path}: the output must be a file named *.onnx in a folder that exists.")
    _require_training(learner)
    built = choose(learner, data, variant, int8=int8, latency_ms=latency_ms)
    write_atomic(path, built.content)
    return built


def compare(learner: Learner, data: Dataset, *, int8: bool = False) -> list[Built]:
    """Measure every variant, in the order that `auto` prefers them."""
    _require_training(learner)
    return [replace(build(learner, data, variant, int8=int8), content=b"") for variant in _ranked(learner)]


def choose(learner: Learner, data: Dataset, variant: str, *, int8: bool, latency_ms: float | None) -> Built:
    variant = {"single": "single-large"}.get(variant.lower(), variant.lower())
    fastest = None
    for name in _ranked(learner) if variant == "auto" else [variant]:
        built = build(learner, data, name, int8=int8)
        if latency_ms is None or built.latency_ms <= latency_ms:
            return built
        fastest = built if fastest is None or built.latency_ms < fastest.latency_ms else fastest
    assert fastest and latency_ms is not None
    raise TooSlow(fastest, latency_ms)


def build(learner: Learner, data: Dataset, variant: str, *, int8: bool = False) -> Built:
    examples = data.train.inputs(np.linspace(0, len(data.train) - 1, max(CHECKED_BATCHES)).astype(int))

    def measured(content: bytes, precision: str, fp32: Built | None = None) -> Built:
        model = OnnxModel(content, threads=1)
        scores = model.accuracy(data.validation), model.accuracy(data.test)
        return Built(variant, precision, len(content), model.latency_ms(examples[0]), *scores, content, fp32)

    predictor = learner.predictor(variant)
    for name in ("mean", "std"):  # repeated along a row they vectorise, where three channels at a time do not
        setattr(predictor, name, predictor.get_buffer(name).expand(learner.task.shape[-2:]).contiguous())
    plain = measured(to_onnx(predictor, examples, metadata(learner.task, variant, "fp32")), "fp32")
    if not int8:
        return plain
    from export.int8 import quantised  # the quantiser's memory is spent only by those who ask for it

    content = quantised(plain.content, data.train, metadata(learner.task, variant, "int8"))
    return measured(content, "int8", replace(plain, content=b""))


def _ranked(learner: Learner) -> list[str]:
    best = learner.variant
    return sorted(learner.method.readouts(), key=lambda name: (name != best, -learner.scores.get(name, 0)))


def _require_training(learner: Learner) -> None:
    if not learner.rounds_trained:
        raise InputError(f"{learner.name} has not trained in any round yet, so there is no model to export.")
