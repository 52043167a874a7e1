"""Functions on the unit cube that tuned nothing: the estimate was frozen before they were run.

A function that is used to change the estimate must move to development.py.

The public ones go by their usual names or their authors', and follow those that Surjanovic and
Bingham's Virtual Library of Simulation Experiments collects. Each takes one array for each input.
The families draw their hard corner and their rates from a seed.
"""

import numpy as np
from numpy import cos, exp, log, pi, sin


def spans(x, *limits):
    return [low + t * (high - low) for t, (low, high) in zip(x, limits, strict=True)]


def santner(x):
    return exp(-1.4 * x) * cos(3.5 * pi * x)


def holsclaw(x):
    return x * sin(10 * x)


def oakley_ohagan(x):
    x = 12 * x - 6
    return 5 + x + cos(x)


def six_hump_camel(*x):
    a, b = spans(x, (-2, 2), (-1, 1))
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + 4 * (b**2 - 1) * b**2


def mccormick(*x):
    a, b = spans(x, (-1.5, 4), (-3, 4))
    return sin(a + b) + (a - b) ** 2 - 1.5 * a + 2.5 * b + 1


def beale(*x):
    a, b = spans(x, (-4.5, 4.5), (-4.5, 4.5))
    return sum((c - a + a * b**k) ** 2 for k, c in enumerate((1.5, 2.25, 2.625), 1))


def cheng_sandu(a, b):
    return cos(a + b) * exp(a * b)


def zhou(*x):
    return sum(exp(-50 * ((np.array(x) - centre) ** 2).sum(0)) for centre in (1 / 3, 2 / 3))


def sobol_g(a, b):
    return (abs(4 * a - 2) + 1) * (abs(4 * b - 2) + 4) / 10


def short_column(*x):
    stress, moment, force = spans(x, (3.5, 6.5), (800, 3200), (200, 800))
    return 1 - 4 * moment / (5 * 15**2 * stress) - (force / (5 * 15 * stress)) ** 2


def park_second(a, b, c, d):
    return 2 / 3 * exp(a + b) - d * sin(c) + c


def colville(*x):
    a, b, c, d = 20 * np.array(x) - 10
    valleys = 100 * (a**2 - b) ** 2 + 90 * (c**2 - d) ** 2 + (a - 1) ** 2 + (c - 1) ** 2
    return valleys + 10.1 * ((b - 1) ** 2 + (d - 1) ** 2) + 19.8 * (b - 1) * (d - 1)


def powell(*x):
    a, b, c, d = 9 * np.array(x) - 4
    return (a + 10 * b) ** 2 + 5 * (c - d) ** 2 + (b - 2 * c) ** 4 + 10 * (a - d) ** 4


def styblinski_tang(*x):
    x = 10 * np.array(x) - 5
    return (x**4 - 16 * x**2 + 5 * x).sum(0) / 2


def dixon_price(*x):
    x = 20 * np.array(x) - 10
    return (x[0] - 1) ** 2 + np.arange(2, len(x) + 1) @ (2 * x[1:] ** 2 - x[:-1]) ** 2


def trid(*x):
    x = len(x) ** 2 * (2 * np.array(x) - 1)
    return ((x - 1) ** 2).sum(0) - (x[1:] * x[:-1]).sum(0)


def genz_oscillatory(*x):
    return cos(1 + np.linspace(0.5, 2, len(x)) @ x)


def bratley(*x):
    return (-1) ** np.arange(1, len(x) + 1) @ np.cumprod(x, axis=0)


def loeppky(*x):
    pairs = 3 * x[0] * x[1] + 2.2 * x[0] * x[2] + 1.4 * x[1] * x[2]
    return np.array([6, 4, 5.5, 1, 0.5, 0.2, 0.1, 0, 0, 0]) @ x + pairs


def morokoff_caflisch(*x):
    return np.prod((len(x) - np.array(x)) / (len(x) - 0.5), axis=0)


def sobol_levitan(*x):
    return exp(np.repeat([0.6, 0.4], 10) @ x)


def currin(a, b):
    ratio = np.polyval([2300, 1900, 2092, 60], a) / np.polyval([100, 500, 4, 20], a)
    return (1 - exp(-0.5 / np.maximum(b, 1e-9))) * ratio


def dette_pepelyshev(a, b, c):
    bowl = 4 * (a - 2 + 8 * b - 8 * b**2) ** 2 + (3 - 4 * b) ** 2
    return bowl + 16 * (c + 1) ** 0.5 * (2 * c - 1) ** 2


def friedman(a, b, c, d, e):
    return 10 * sin(pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def piston(*x):
    limits = (
        (30, 60),
        (0.005, 0.02),
        (0.002, 0.01),
        (1e3, 5e3),
        (9e4, 1.1e5),
        (290, 296),
        (340, 360),
    )
    mass, area, start, spring, pressure, ambient, gas = spans(x, *limits)
    force, work = (
        pressure * area + 19.62 * mass - spring * start / area,
        pressure * start * ambient / gas,
    )
    volume = area / (2 * spring) * ((force**2 + 4 * spring * work) ** 0.5 - force)
    return 2 * pi * (mass / (spring + area**2 * work / volume**2)) ** 0.5


def wing_weight(*x):
    area, fuel, aspect, sweep, pressure = spans(
        x[:5], (150, 200), (220, 300), (6, 10), (-10, 10), (16, 45)
    )
    taper, thickness, load, gross, paint = spans(
        x[5:], (0.5, 1), (0.08, 0.18), (2.5, 6), (1700, 2500), (0.025, 0.08)
    )
    swept = cos(np.radians(sweep))
    size = 0.036 * area**0.758 * fuel**0.0035 * (aspect / swept**2) ** 0.6 * pressure**0.006
    return (
        size * taper**0.04 * (100 * thickness / swept) ** -0.3 * (load * gross) ** 0.49
        + area * paint
    )


def welch(*x):
    x = np.array([x[0], *x]) - 0.5  # so that they count from 1
    slopes = (
        np.array([0, 0, 5, 8, 0, 100, -3, 3, 0, -9, -1, -7, 0, 0, -4, 6, 0, -1, -3, -500, 0]) / 100
    )
    return (
        5 * x[12] / (1 + x[1])
        + 5 * (x[4] - x[20]) ** 2
        + 40 * x[19] ** 3
        + 0.25 * x[13] ** 2
        + slopes @ x
    )


PUBLIC = {
    1: [santner, holsclaw, oakley_ohagan],
    2: [six_hump_camel, mccormick, beale, cheng_sandu, zhou, sobol_g, currin],
    3: [short_column, styblinski_tang, dette_pepelyshev],
    4: [park_second, colville, powell],
    5: [dixon_price, friedman],
    6: [trid],
    7: [genz_oscillatory, piston],
    8: [bratley],
    10: [loeppky, wing_weight],
    14: [morokoff_caflisch],
    20: [sobol_levitan, welch],
}

# A family takes T (n, d), each input's distance from the hard corner, and rates (d,) of mean 1.


def lorentzian_peak(T, rates):
    return 1 / (1 + (2 * T @ rates) ** 2) ** 2


def cusp(T, rates):
    return exp(-((2 * T @ rates) ** 0.8))


def rounded_peak(T, rates):
    return exp(-T @ rates) * (1 + T @ rates)


def log_growth(T, rates):
    return -log(0.02 + T @ rates / len(rates))


def sinh_growth(T, rates):
    return np.sinh(5 * (1 - T @ rates / len(rates)))


def peak_on_a_wave(T, rates):
    return (1 + T @ rates) ** -4 + 0.2 * cos(2 * T[:, 0] - T[:, 1])


def peak_on_a_saddle(T, rates):
    return exp(-1.2 * T @ rates) + 0.3 * T[:, 0] * T[:, 1] - 0.2 * T[:, 2] ** 2


def product_of_poles(T, rates):
    return np.prod(1 / (1 + rates * T), axis=1)


def onset(T, rates):
    return np.maximum(0.35 - T @ rates / len(rates), 0) ** 2


def peak_on_a_face(T, rates):
    return exp(-1.5 * T[:, 2:] @ rates[2:]) * sin(0.3 + 2.5 * T[:, 0]) * sin(0.6 + 2 * T[:, 1])


def two_peaks(T, rates):
    other = abs(T - np.arange(len(rates)) % 2)
    return exp(-1.5 * T @ rates) + 0.5 * exp(-1.5 * other @ rates)


FAMILIES = {
    lorentzian_peak: (6, 10),
    cusp: (3, 8),
    rounded_peak: (9, 15),
    log_growth: (4, 12),
    sinh_growth: (7, 18),
    peak_on_a_wave: (8, 11),
    peak_on_a_saddle: (7, 13),
    product_of_poles: (5,),
    onset: (6, 10),
    peak_on_a_face: (5,),
    two_peaks: (7,),
}


def drawn(family, d, seed):
    """A member of a family, as a function of points (n, d), and its hard corner."""
    rng = np.random.default_rng([seed, d, len(family.__name__)])
    corner, rates = rng.integers(2, size=d), rng.uniform(0.4, 1.6, d)
    return lambda u: family(abs(u - corner), rates / rates.mean()), corner


# These come to a point inside the domain. They take the steps S (n, d) from it, along turned and
# stretched axes, and their lengths r (n,).
POINTED = {
    "ripple": lambda S, r: sin(3 * r),
    "logarithm": lambda S, r: log(1 + 3 * r),
    "hyperbola": lambda S, r: 1 / (1 + 2 * r),
    "pyramid": lambda S, r: abs(S).max(1),
    "blunt": lambda S, r: r**1.3,
    "leaning": lambda S, r: r * exp(S[:, 0]),
    "rounded": lambda S, r: np.hypot(r, 0.03),
    "drag": lambda S, r: (0.5 + r) * r + 0.4 * S[:, 1],
}


def pointed(name, d, seed):
    """One of those on a smooth ground, as a function of points (n, d), and where its point is."""
    rng = np.random.default_rng([seed, d, *name.encode()])
    tip, ground = rng.uniform(0.05, 0.95, d), rng.normal(size=d)
    axes = np.linalg.qr(rng.normal(size=(d, d)))[0] * rng.uniform(0.6, 1.4, d)
    height = rng.uniform(0.2, 1.5)

    def f(u):
        S = (u - tip) @ axes
        return POINTED[name](S, np.linalg.norm(S, axis=1)) + height * sin(1 + 2 * u @ ground)

    return f, tip
