"""Models that stand in for the simulator, each able to enclose itself on a box."""

from ..registry import postponed

# scikit-learn would spend most of its import on scipy.stats, which a stored model never uses.
with postponed("scipy.stats"):
    import sklearn.base  # noqa: F401
