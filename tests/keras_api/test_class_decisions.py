"""`predict_proba`, and `predict_classes` with a threshold."""

import numpy as np
import pytest
from support import Classifier, Regressor, fitted, numeric, three_classes

X, Y = numeric()


def test_two_classes_have_two_columns_and_a_threshold():
    model = fitted(Classifier(num_trees=9), X, np.where(Y > 1, "yes", "no"))
    p = model.predict(X)
    np.testing.assert_allclose(model.predict_proba(X), np.hstack([1 - p, p]), atol=1e-6)
    found = model.predict_classes(X, threshold=0.3)
    np.testing.assert_array_equal(found, np.where(p[:, 0] > 0.3, "yes", "no"))
    assert (found != model.predict_classes(X)).any()
    with pytest.raises(ValueError, match="threshold"):
        model.predict_classes(X, threshold=30)


def test_more_classes_take_no_threshold_and_values_have_no_probabilities():
    model = fitted(Classifier(num_trees=3), X, three_classes(Y))
    np.testing.assert_allclose(model.predict_proba(X), model.predict(X), atol=1e-6)
    with pytest.raises(ValueError, match="two classes, but this model has 3"):
        model.predict_classes(X, threshold=0.5)
    with pytest.raises(ValueError, match="no classes"):
        fitted(Regressor(num_trees=1), X, Y).predict_proba(X)
