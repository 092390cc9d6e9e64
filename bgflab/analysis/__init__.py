"""Measurements that a study can ask for by name, and estimates."""

from typing import Any

from bgflab._checks import InputError, Registry, fold
from bgflab.analysis.lengths import AccuracyByLength, ExtremeLength
from bgflab.analysis.own import OwnMeasurement
from bgflab.analysis.sharpness import Sharpness, measure_sharpness
from bgflab.analysis.spectra import GradientSpectra
from bgflab.analysis.statistics import difference_of, mean_of, ranking, share_of, sign_test
from bgflab.analysis.updates import UpdateSize
from bgflab.runs.measurement import Measurement
from bgflab.training.importing import imported
from bgflab.training.metrics import labelled

__all__ = ["difference_of", "mean_of", "measure_sharpness", "ranking", "share_of", "sign_test"]

MEASUREMENTS = Registry[type[Measurement]]("measurement")
for _measurement in (AccuracyByLength, ExtremeLength, Sharpness, GradientSpectra, UpdateSize):
    MEASUREMENTS.add(_measurement.name, _measurement)


def measurements_from(wanted: Any) -> tuple[Measurement, ...]:
    """From a name or a user's function, a list of those, or a table from names to options or functions."""
    found: list[Measurement] = []
    for label, value in () if wanted is None else labelled(wanted):
        if callable(value := imported(value)):
            found.append(OwnMeasurement.of(label, value))
            if fold(found[-1].name) in map(fold, [*MEASUREMENTS.names(), *(m.name for m in found[:-1])]):
                raise InputError(f'{found[-1].name} names another measurement; write {{"name": function}}')
        elif label is not None and not isinstance(value, dict):
            raise InputError(
                f"the options of a measurement go in a table of its own, such as [measure.{label}]"
            )
        else:
            name, options = (str(value), {}) if label is None else (label, value)
            found.append(MEASUREMENTS.get(name).checked(options, name))
    return tuple(dict.fromkeys(found))
