"""Writes the stored campaign of a new format version: python tests/stores/make.py

The files of released versions are never made again, since every later release must open them.
"""

import json
from pathlib import Path

import numpy as np

import adaptive_lip as al
from adaptive_lip.campaign.store import FORMAT

DOMAIN = {"T": (280, 360), "p": al.Log(1e5, 1e7), "cells": 64}
SLOPES = {"T": (-0.02, 0.02), "p": (-0.5, 0.5)}


def simulator(x):
    return np.array([np.sin(x[0] / 50), np.cos(np.log10(x[1]) / 2)])


if __name__ == "__main__":
    path = Path(__file__).with_name(f"format-{FORMAT}.db")
    path.unlink(missing_ok=True)
    loop = al.Loop(None, DOMAIN, al.Slopes(SLOPES), target=0.2, store=path, rng=0)
    X = np.vstack([loop.ask(10)[:8], [400, 1e6, 64]])  # two stay pending, and one is outside
    y = np.array([simulator(x) for x in X])
    y[3] = np.nan
    loop.tell(X, y)
    result = loop.result()
    probes = result.domain.from_unit(np.random.default_rng(0).random((5, 2)))
    facts = {"X": result.X, "y": result.y, "pending": loop.pending, "failed": X[3]}
    facts |= {
        "bounds": result.certificate.bounds,
        "probes": probes,
        "values": result.predict(probes),
    }
    text = json.dumps({name: array.tolist() for name, array in facts.items()})
    path.with_suffix(".json").write_text(f"{text}\n")
