"""An estimator and data in, one typed result out."""

from unbraid.evaluation.measure import evaluate
from unbraid.evaluation.result import Evaluation, FactorEvaluation
from unbraid.evaluation.summary import Summary, inspect

__all__ = ["Evaluation", "FactorEvaluation", "Summary", "evaluate", "inspect"]
