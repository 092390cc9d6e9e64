"""Stored runs, as tables. `bgflab.sweep` and `bgflab sweep` make them."""

from bgflab.runs.files import StoreError
from bgflab.runs.loading import load_model
from bgflab.runs.tables import load, load_history, load_measurement

__all__ = ["StoreError", "load", "load_history", "load_measurement", "load_model"]
