"""The inputs of a simulator, and the part of their box in which it is used."""

from .axes import Choice, Integer, Log
from .base import Domain
from .columns import as_rows, find_column, name_key
from .inputs import HALF_DIGIT

__all__ = ["HALF_DIGIT", "Choice", "Domain", "Integer", "Log", "as_rows", "find_column", "name_key"]
