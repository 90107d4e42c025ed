"""A torch module as an ONNX graph that is known to give the same answers."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from export.onnx_model import INPUT, OUTPUT, OnnxModel
from export.rewrites import activate_before_pooling, count_axes_from_zero
from fedmrl.errors import FedMRLError

OPSET, IR_VERSION = 18, 8
"""Pinned, so that a file loads in runtimes from 1.14 on."""
CHECKED_BATCHES = (1, 2, 7)
TOLERANCE = 1e-4
"""Of the largest logit, where that is over 1."""


class ExportFailed(FedMRLError):
    """The module has no faithful ONNX form."""


def to_onnx(module: nn.Module, examples: np.ndarray, about: dict[str, str]) -> bytes:
    """`examples` are real inputs, at least as many as the largest checked batch.

    Tracing takes a twentieth of `torch.export`'s time and 150 MB less, so it goes first. What it cannot follow, such
    as a batch size read into Python, is left to `torch.export`.
    """
    problems = []
    for convert in (_traced, _exported):
        try:
            with quietly():
                model = convert(module, torch.from_numpy(examples[:3]))
            count_axes_from_zero(model.graph)
            activate_before_pooling(model.graph)
            content = sealed(model, about)
            del model
            _compare(OnnxModel(content, threads=1).logits, module, examples)
            return content
        except MemoryError:
            raise
        except Exception as error:
            problems.append(" ".join(str(error).split())[:300])
    raise ExportFailed(f"the model cannot be exported to ONNX: {problems[0]}")


@contextmanager
def quietly() -> Iterator[None]:
    """The exporters and the quantiser print pages of advice. What they warn of, measuring the result settles."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)


def sealed(model: onnx.ModelProto, about: dict[str, str]) -> bytes:
    """With `about` as its only metadata, and without the exporter's notes, which quote the paths of source files."""
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
    used = {node.domain for node in graph.node} | {""}
    for unused in [opset for opset in model.opset_import if opset.domain not in used]:
        model.opset_import.remove(unused)
    model.ir_version, model.producer_name, model.producer_version = IR_VERSION, "fedmrl", ""
    onnx.helper.set_model_props(model, about)
    return model.SerializeToString()


def _traced(module: nn.Module, example: Tensor) -> onnx.ModelProto:
    buffer = io.BytesIO()
    torch.onnx.export(
        module,
        (example,),
        buffer,  # type: ignore[arg-type]
        dynamo=False,
        opset_version=OPSET,
        input_names=[INPUT],
        output_names=[OUTPUT],
        dynamic_axes={name: {0: "batch"} for name in (INPUT, OUTPUT)},
    )
    return onnx.load_from_string(buffer.getvalue())


def _exported(module: nn.Module, example: Tensor) -> onnx.ModelProto:
    program = torch.onnx.export(
        module,
        (example,),
        dynamo=True,
        verbose=False,
        opset_version=OPSET,
        input_names=[INPUT],
        output_names=[OUTPUT],
        dynamic_shapes=({0: torch.export.Dim("batch")},),
    )
    assert program is not None
    return program.model_proto


@torch.no_grad()
def _compare(logits: Callable[[np.ndarray], np.ndarray], module: nn.Module, examples: np.ndarray) -> None:
    for size in CHECKED_BATCHES:
        batch = examples[-size:]
        expected, found = module(torch.from_numpy(batch)).numpy(), logits(batch)
        gap = np.abs(found - expected).max() if found.shape == expected.shape else np.inf
        if not gap <= TOLERANCE * max(1, np.abs(expected).max()):
            raise ExportFailed(f"at batch {size}, onnxruntime's logits differ from torch's by {gap:.2g}")
