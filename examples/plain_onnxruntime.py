"""Classify a photo with an exported file and nothing of fedmrl.

pip install onnxruntime pillow
python plain_onnxruntime.py pi-1.onnx photo.jpg
"""

import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or onnxruntime's official builds report to Microsoft

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1])
about = session.get_modelmeta().custom_metadata_map
classes = json.loads(about["classes"])
height, width, channels = json.loads(about["input"])["shape"]

photo = Image.open(sys.argv[2])
photo.draft(None, (2 * max(height, width),) * 2)  # a large JPEG is decoded small, as in training
photo = ImageOps.exif_transpose(photo).convert("RGB").resize((width, height), Image.Resampling.BILINEAR)
pixels = np.asarray(photo.convert("L") if channels == 1 else photo).reshape(1, height, width, channels)

logits = session.run(["logits"], {"input": pixels})[0][0]
print(classes[logits.argmax()], f"{1 / np.exp(logits - logits.max()).sum():.4f}")
