"""Functions on the unit cube that the estimate was developed on, so they are no evidence for it.

Each takes points of shape (n, d). The table gives d, and whether 0.1% is affordable.
"""

import numpy as np
from numpy import cos, exp, hypot, log, pi, sin, sqrt, tanh


def resonance(x):
    frequency = 0.2 + 1.8 * x
    return 1 / hypot(1 - frequency**2, 0.08 * frequency)


def rectified(x):
    return abs(sin(11 * x + 0.4)) * exp(-1.5 * x)


def outflow(x):
    return x - np.expm1(150 * x) / np.expm1(150)


def franke(x, y):
    x, y = 9 * x, 9 * y
    return (
        0.75 * exp(-((x - 2) ** 2 + (y - 2) ** 2) / 4)
        + 0.75 * exp(-((x + 1) ** 2) / 49 - (y + 1) / 10)
        + 0.5 * exp(-((x - 7) ** 2 + (y - 3) ** 2) / 4)
        - 0.2 * exp(-((x - 4) ** 2) - (y - 7) ** 2)
    )


def winding_ridge(x, y):
    return 1 / (1 + 200 * (y - 0.5 - 0.25 * sin(5 * x)) ** 2)


def ripples(x, y):
    return cos(22 * hypot(x + 0.1, y - 0.3)) * exp(-x)


def two_walls(x, y):
    return np.expm1(-40 * x) * np.expm1(-25 * (1 - y)) * (1 + x * y)


def nearest_source(x, y):
    sources = [(0.21, 0.33), (0.74, 0.18), (0.58, 0.81)]
    return np.min([hypot(x - a, y - b) for a, b in sources], axis=0)


def ishigami(x, y, z):
    x, y, z = (pi * (2 * t - 1) for t in (x, y, z))
    return sin(x) + 7 * sin(y) ** 2 + 0.1 * z**4 * sin(x)


def yielding(utilization, modulus, strength):
    elastic, limit = (1 + modulus) * utilization, 0.5 + 0.4 * strength
    return np.minimum(elastic, limit + 0.1 * (elastic - limit))


def ignition(x, y, z):
    return tanh(12 * (x * (1 + 0.5 * y) - 0.6 + 0.15 * sin(3 * z))) + 0.4 * y


def choked(ratio, area, heat):
    ratio = np.maximum(0.2 + 0.7 * ratio, 0.5 + 0.08 * heat)
    return (1 + 0.3 * area) * sqrt(1 - ratio**2) / sqrt(1 + 0.4 * heat)


def first_mode(a, b, c, d):
    return np.minimum(sqrt((1 + a) / (1 + 0.5 * b)), 0.8 + 0.6 * c**2 + 0.1 * d)


def product_peak(*x):
    terms = zip(x, (3.0, 2.0, 1.5, 1.0), (0.62, 0.35, 0.8, 0.45), strict=True)
    return np.prod([1 / (1 + (rate * (t - at)) ** 2) for t, rate, at in terms], axis=0)


def worst_load(a, b, c, d):
    return np.maximum(a + 0.4 * b * c + 0.2 * d, 0.5 + 0.5 * b**2 - 0.3 * c + 0.1 * d)


def waves(a, b, c, d, e):
    return sin(5 * a + 2 * b) * cos(2 * c - d) + 0.5 * e * a


def borehole(radius, reach, upper, head, lower, length):
    radius, span = 0.05 + 0.1 * radius, log((100 + 49_900 * reach) / (0.05 + 0.1 * radius))
    upper, lower, length = 63_070 + 52_530 * upper, 63.1 + 52.9 * lower, 1120 + 560 * length
    drag = 1 + 2 * length * upper / (span * radius**2 * 11_000) + upper / lower
    return 2 * pi * upper * (170 + 240 * head) / (span * drag)


def buckling(a, b, c, d, e, f):
    return sqrt(0.05 + a * (0.5 + b)) * (1 + 0.3 * c * d) / (1 + 0.5 * e) + 0.1 * sin(3 * f)


DEVELOPMENT = {
    resonance: (1, True),
    rectified: (1, True),
    outflow: (1, True),
    franke: (2, True),
    winding_ridge: (2, True),
    ripples: (2, True),
    two_walls: (2, True),
    nearest_source: (2, False),
    ishigami: (3, True),
    yielding: (3, False),
    ignition: (3, False),
    choked: (3, False),
    first_mode: (4, False),
    product_peak: (4, False),
    worst_load: (4, False),
    waves: (5, True),
    borehole: (6, False),
    buckling: (6, False),
}
