from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import unbraid
from tests.conftest import quick


@parametrize_with_checks(
    [
        unbraid.Disentangler(max_steps=3, n_factors=8),
        unbraid.RBM(8, max_steps=3),
        unbraid.Matcher(4, n_factors=8, max_steps=3),
        unbraid.NeighborsClassifier(
            unbraid.Matcher(
                8, n_factors=16, max_steps=20, learning_rate=0.03, validation_fraction=0
            )
        ),
    ],
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_in_a_pipeline(tiles, new_tiles):
    pipeline = clone(make_pipeline(quick(max_steps=30), LogisticRegression()))
    pipeline.fit(tiles[0], tiles[1].place)
    assert pipeline.score(new_tiles[0], new_tiles[1].place) == 1
