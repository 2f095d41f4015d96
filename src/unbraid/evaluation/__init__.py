"""An estimator and data in, one typed result out."""

from unbraid.evaluation.measure import evaluate
from unbraid.evaluation.result import Evaluation, FactorEvaluation

__all__ = ["Evaluation", "FactorEvaluation", "evaluate"]
