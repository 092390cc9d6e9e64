"""Measurements that a study can ask for by name."""

from bgflab._checks import Registry
from bgflab.analysis.lengths import AccuracyByLength
from bgflab.analysis.sharpness import Sharpness
from bgflab.analysis.spectra import GradientSpectra
from bgflab.runs.measurement import Measurement

MEASUREMENTS = Registry[type[Measurement]]("measurement")
for _measurement in (AccuracyByLength, Sharpness, GradientSpectra):
    MEASUREMENTS.add(_measurement.name, _measurement)
