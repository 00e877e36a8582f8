"""ONNX export, FP16 conversion and TensorRT engine builds. Only `torch_export` needs torch."""
