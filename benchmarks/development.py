"""Functions on the unit cube that the estimate was developed on, so they are no evidence for it.

Each takes points of shape (n, d). The table gives d, and whether 0.1% is affordable.
"""

from itertools import pairwise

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


def sag(x):
    return x * (1 - x) * (1 + 2 * x) + 0.1 * exp(x)


def saddle(x, y):
    return (2 * x - 1) ** 3 - 3 * (2 * x - 1) * (2 * y - 1) ** 2 + 0.5 * x * y


def lens(x, y):
    return (1 + x) * (2 + y) / (3 + x + 2 * y) + 0.2 * sin(2 * x - y)


def blister(x, y):
    return x + 0.5 * y**2 + 0.3 * exp(-((x - 0.68) ** 2 + (y - 0.27) ** 2) / 0.07**2)


def drag(speed, area, lift):
    return (1 + speed) ** 2 * (1 + area) * 0.1 + (0.5 + lift) ** 2 / ((1 + speed) ** 2 * (1 + area))


def clipped(x, y, z):
    return np.minimum(x * (1 + y) + 0.6 * z**2, 2.2)


def spring(wire, coil, turns, load):
    return (1 + load) * (1 + 0.5 * coil) ** 3 * (5 + 5 * turns) / (1 + 0.4 * wire) ** 4


def hot_spot(a, b, c, d):
    return a * b + 0.5 * c - 0.3 * d + 0.5 * exp(-12 * ((a - 0.7) ** 2 + (c - 0.2) ** 2 + d**2))


def wells(*x):
    return sum((j + 2) / 4 * (2 * t - 1) ** 4 - (2 * t - 0.9) ** 2 for j, t in enumerate(x))


def stop_at_corner(*x):
    return np.minimum(sum((1 + j / 4) * t for j, t in enumerate(x)) + x[0] * x[1], 7.6)


def exchanger(hot, cold, flow, other, film, area, fouling):
    small, large = 1 + 0.8 * flow, 2 + other
    units = (1 + area) / (1 / (1 + film) + 0.3 * fouling) / small
    decay = exp(-units * (1 - small / large))
    return small * (60 + 30 * hot - 20 * cold) * (1 - decay) / (1 - small / large * decay)


def chain(*x):
    return sum((2 * b - 1 - (a - 0.3) ** 2) ** 2 for a, b in pairwise(x))


def seasons(*x):
    return sum(sin((2 + j / 2) * t + j) / (1 + j / 3) for j, t in enumerate(x)) + 0.2 * x[0] * x[1]


def power_law(*x):
    powers = (1.5, -0.8, 0.02, 0.6, -0.3, 1.0, 0.01, 0.4, -0.05, 0.1)
    return np.prod([(1 + 0.6 * t) ** power for t, power in zip(x, powers, strict=True)], axis=0)


def corner_peak(*x):
    return (1 + sum((0.2 + j / 10) * abs(t - j % 2) for j, t in enumerate(x))) ** -(len(x) + 1.0)


def peak_on_trend(*x):
    return corner_peak(*x) + sum(cos(2.0 * j) * t for j, t in enumerate(x)) / 8


def fading(*x):
    return exp(sum(0.6**j * t for j, t in enumerate(x)) / 2) + 0.5 * sin(3 * x[1]) * x[2]


def few_of_twelve(*x):
    return x[7] / (0.4 + x[2]) + cos(3 * x[10]) + 0.2 * x[4] * x[7] + 0.01 * sum(x)


def late_switch(*x):
    return x[1] + sin(2 * x[5]) + 3 * np.maximum(x[9] + x[12] - 1.6, 0) ** 2


def mostly_linear(*x):
    return sum(cos(j) * t for j, t in enumerate(x)) + 2 * x[3] * x[11] + 3 * (x[6] - 0.5) ** 3


def few_of_fifty(*x):
    return tanh(2 * x[41] - x[6]) + x[17] ** 2 * (1 + x[29]) + 0.1 * x[33]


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
    sag: (1, True),
    saddle: (2, True),
    lens: (2, True),
    blister: (2, True),
    drag: (3, True),
    clipped: (3, False),
    spring: (4, True),
    hot_spot: (4, False),
    wells: (5, False),
    stop_at_corner: (5, False),
    chain: (6, False),
    exchanger: (7, False),
    corner_peak: (7, False),
    seasons: (8, False),
    peak_on_trend: (8, False),
    power_law: (10, False),
    few_of_twelve: (12, False),
    late_switch: (14, False),
    fading: (15, False),
    mostly_linear: (20, False),
    few_of_fifty: (50, False),
}
