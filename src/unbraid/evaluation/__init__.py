"""An estimator and data in, one typed result out."""

from unbraid.evaluation.catalogue_sheets import cluster_sheet, identification_sheet
from unbraid.evaluation.measure import measure
from unbraid.evaluation.result import FactorEvaluation, Measurements
from unbraid.evaluation.summary import Summary, inspect

__all__ = [
    "FactorEvaluation",
    "Measurements",
    "Summary",
    "cluster_sheet",
    "identification_sheet",
    "inspect",
    "measure",
]
