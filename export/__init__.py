"""ONNX files: writing, checking and predicting."""
