"""Reading a model that was fitted elsewhere: a torch module, an ONNX file or a Gaussian process."""
