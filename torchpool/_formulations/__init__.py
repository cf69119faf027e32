"""The operators restated in torch's own, for other devices, ONNX and Inductor."""
