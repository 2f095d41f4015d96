"""An estimator and data in; one typed result, its figures and its page out."""

from unbraid.evaluation.auditing import Audit, audit
from unbraid.evaluation.catalogue_sheets import (
    cluster_sheet,
    identification_sheet,
    verification_sheet,
)
from unbraid.evaluation.report import Evaluation, evaluate
from unbraid.evaluation.summary import Summary, inspect

__all__ = [
    "Audit",
    "Evaluation",
    "Summary",
    "audit",
    "cluster_sheet",
    "evaluate",
    "identification_sheet",
    "inspect",
    "verification_sheet",
]
