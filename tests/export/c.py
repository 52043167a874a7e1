"""Building an exported C file strictly, and calling it."""

import ctypes
import subprocess

import numpy as np

FLAGS = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-shared", "-fPIC"]


class Built:
    def __init__(self, path, outputs, optimise="-O1"):
        library = path.with_suffix(".so")
        command = ["gcc", *FLAGS, optimise, path, "-o", library, "-lm"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:3000]
        self.library, self.outputs = ctypes.CDLL(str(library)), outputs
        self.name = path.stem.replace("-", "_")

    def __call__(self, X):
        return self._run(self.name, X, (self.outputs,))

    def gradient(self, X):
        return self._run(f"{self.name}_gradient", X, (self.outputs, np.shape(X)[1]))

    def _run(self, name, X, shape):
        """The values, with each point's return value in `statuses`."""
        X, function = np.array(X, float), getattr(self.library, name)
        function.argtypes, out = [ctypes.c_void_p] * 2, np.empty((len(X), *shape))
        self.statuses = [
            function(x.ctypes.data, y.ctypes.data) for x, y in zip(X, out, strict=True)
        ]
        return out


def built(result, folder, name="model", optimise="-O1", **options):
    module = result.export(path := folder / f"{name}.c", **options)
    return module, Built(path, module.bounds.size, optimise)
