"""A result as a torch module or an ONNX file, with a bound of its own."""
