"""A result as C, a compiled function, a torch module or an ONNX file, with a bound of its own."""
