"""Measures of codes, on plain arrays."""

from unbraid.metrics.calibration import Calibration, calibrate
from unbraid.metrics.comparisons import Comparisons, Table, comparisons, unit_rows
from unbraid.metrics.probes import probe_accuracy
from unbraid.metrics.retrieval import Retrieval, nearest, ranked_retrieval, retrieval
from unbraid.metrics.roc import Roc, auroc, roc
from unbraid.metrics.separation import Cell, Separation, separation

__all__ = [
    "Calibration",
    "Cell",
    "Comparisons",
    "Retrieval",
    "Roc",
    "Separation",
    "Table",
    "auroc",
    "calibrate",
    "comparisons",
    "nearest",
    "probe_accuracy",
    "ranked_retrieval",
    "retrieval",
    "roc",
    "separation",
    "unit_rows",
]
