"""Measures of codes, on plain arrays."""

from unbraid.metrics.calibration import Calibration, calibrate
from unbraid.metrics.comparisons import Comparisons, Table, comparisons, sample_rows, unit_rows
from unbraid.metrics.intervals import subject_blocks
from unbraid.metrics.leaks import TrainedProbes
from unbraid.metrics.retrieval import Retrieval, nearest, ranked_retrieval, retrieval
from unbraid.metrics.roc import Roc, auroc, roc
from unbraid.metrics.sensitivity import explained_variance
from unbraid.metrics.separation import Cell, Separation, separation

__all__ = [
    "Calibration",
    "Cell",
    "Comparisons",
    "Retrieval",
    "Roc",
    "Separation",
    "Table",
    "TrainedProbes",
    "auroc",
    "calibrate",
    "comparisons",
    "explained_variance",
    "nearest",
    "ranked_retrieval",
    "retrieval",
    "roc",
    "sample_rows",
    "separation",
    "subject_blocks",
    "unit_rows",
]
