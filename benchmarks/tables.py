"""The time to read a large table, beside that of `pandas.read_csv` on the same file.

python -m benchmarks.tables [--quick]

Times are process times, and the best of REPEATS. Ours runs from the file to checked arrays X and y.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from adaptive_lip.cli.tables import read_table

from .sections import main

REPEATS = 5
INPUTS = ["a", "b", "c"]


def seconds(function, *arguments, **options):
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        function(*arguments, **options)
        times.append(time.process_time() - start)
    return min(times)


def read(path):
    return read_table(path, [*INPUTS, "y"]).runs(INPUTS, ["y"])


def reading(quick):
    values = np.random.default_rng(0).normal(size=(10**5 if quick else 10**6, 4))
    forms = {
        "commas, 17 digits": (values, {"sep": ","}),
        "commas, 6 decimals": (values.round(6), {"sep": ","}),
        "spaces": (values, {"sep": " "}),
        "semicolons, decimal commas": (values, {"sep": ";", "decimal": ","}),
    }
    with TemporaryDirectory() as folder:
        path = Path(folder, "runs.csv")
        for name, (numbers, options) in forms.items():
            pd.DataFrame(numbers, columns=[*INPUTS, "y"]).to_csv(path, index=False, **options)
            assert (np.column_stack(read(path)) == numbers).all()
            ours, theirs = seconds(read, path), seconds(pd.read_csv, path, **options)
            print(f"{name:28} {ours:6.3f} s, pandas {theirs:6.3f} s: {ours / theirs:.2f} times")


if __name__ == "__main__":
    main(__doc__, reading)
