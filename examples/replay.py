"""How few of some stored runs would have been enough, and where to run next if all fall short."""

import numpy as np

import adaptive_lip as al

# A stand-in for an archive: 3,000 random runs of a function whose slope is at most 1.
domain = {"a": (-np.pi, np.pi), "b": (-np.pi, np.pi)}
X = np.random.default_rng(0).uniform(-np.pi, np.pi, (3000, 2))
y = np.sin(X[:, 0]) * np.sin(X[:, 1])

enough = al.replay(X, y, domain, al.Lipschitz(1), target=0.3, rng=0)
print(enough, end="\n\n")
for order, curve in enough.curves.items():
    print(f"{order:>6}:", ", ".join(f"{bound:.2f} at {rows} rows" for rows, bound in curve[-3:]))

short = al.replay(X, y, domain, al.Lipschitz(1), target=0.15, rng=0)
print(f"\n{short}")
