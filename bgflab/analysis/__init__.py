"""Measurements that a study can ask for by name, estimates and verdicts."""

from typing import Any

from bgflab._checks import InputError, Registry
from bgflab.analysis.lengths import AccuracyByLength, ExtremeLength
from bgflab.analysis.sharpness import Sharpness, measure_sharpness
from bgflab.analysis.spectra import GradientSpectra
from bgflab.analysis.statistics import difference_of, mean_of, share_of, sign_test
from bgflab.analysis.updates import UpdateSize
from bgflab.analysis.verdicts import Verdicts, ranking
from bgflab.runs.measurement import Measurement

__all__ = ["Verdicts", "difference_of", "mean_of", "measure_sharpness", "ranking", "share_of", "sign_test"]

MEASUREMENTS = Registry[type[Measurement]]("measurement")
for _measurement in (AccuracyByLength, ExtremeLength, Sharpness, GradientSpectra, UpdateSize):
    MEASUREMENTS.add(_measurement.name, _measurement)


def measurements_from(wanted: Any) -> tuple[Measurement, ...]:
    """From a name, a list of names, or a table from names to options."""
    if wanted is None:
        return ()
    if not isinstance(wanted, dict):
        wanted = {str(name): {} for name in (wanted if isinstance(wanted, list | tuple) else [wanted])}
    for name, options in wanted.items():
        if not isinstance(options, dict):
            raise InputError(
                f"the options of a measurement go in a table of its own, such as [measure.{name}]"
            )
    return tuple(MEASUREMENTS.get(name).checked(options, name) for name, options in wanted.items())
