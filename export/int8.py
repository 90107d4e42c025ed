"""Static 8-bit quantisation, calibrated on the device's own samples."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from export.graph import ExportFailed, quietly, sealed
from export.onnx_model import INPUT, OUTPUT
from fedmrl.data.samples import Samples

CALIBRATION_SAMPLES, CALIBRATION_BATCH = 512, 8


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, samples: Samples) -> None:
        chosen = np.arange(0, len(samples), 1 + len(samples) // CALIBRATION_SAMPLES)
        batches = np.array_split(chosen, 1 + (len(chosen) - 1) // CALIBRATION_BATCH)
        self._feeds = ({INPUT: samples.inputs(batch)} for batch in batches)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantised(content: bytes, samples: Samples, about: dict[str, str]) -> bytes:
    with tempfile.TemporaryDirectory() as folder, quietly():
        plain, prepared, small = (Path(folder, f"{name}.onnx") for name in ("plain", "prepared", "small"))
        plain.write_bytes(content)
        try:
            quantization.quant_pre_process(plain, prepared, skip_symbolic_shape=True)
            quantization.quantize_static(
                prepared,
                small,
                _Calibration(samples),
                nodes_to_exclude=_left_in_fp32(onnx.load(prepared).graph),
                activation_type=quantization.QuantType.QUInt8,
                per_channel=True,
                reduce_range=True,  # the file may be shipped to an x86 without VNNI, where full range saturates
            )
        except Exception as error:
            raise ExportFailed(
                f"onnxruntime cannot quantise this model ({error}). Export it without --int8."
            ) from error
        return sealed(onnx.load(small), about)


def _left_in_fp32(graph: onnx.GraphProto) -> list[str]:
    """The header, and all before the first weights: logits and raw inputs need the range, and cost next to nothing."""
    learnt: set[str] = set()
    kept = []
    for node in graph.node:
        if node.op_type in ("Conv", "Gemm", "MatMul") or learnt.intersection(node.input):
            learnt.update(node.output)
        if OUTPUT in node.output or not learnt.intersection(node.output):
            kept.append(node.name)
    return kept
