"""A trained client as one checked ONNX file, and prediction from such a file. Only writing one loads torch."""

import os
from typing import TYPE_CHECKING

from fedmrl.lazy import on_first_use

if TYPE_CHECKING:
    from export.onnx_model import OnnxModel
    from export.prediction import predict
    from export.variants import compare, export_model

__all__ = ["OnnxModel", "compare", "export_model", "predict"]
__getattr__ = on_first_use(
    __name__, {"OnnxModel": "onnx_model", "predict": "prediction", "compare": "variants", "export_model": "variants"}
)

# onnxruntime's official builds report to Microsoft unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
