"""Gradient boosted trees as native Keras 3 models on TensorFlow 2."""

import sys as _sys

import keras as _keras

from tf_boosted import callbacks, distillation, heads, metrics, ops
from tf_boosted._native.library import load as _load_ops
from tf_boosted._util.checks import BoostedTreesWarning
from tf_boosted.config import LearnerConfig
from tf_boosted.models.combined import (
    DNNBoostedTreeCombinedClassifier,
    DNNBoostedTreeCombinedEstimator,
    DNNBoostedTreeCombinedRegressor,
)
from tf_boosted.models.cross_validation import cross_validate
from tf_boosted.models.estimators import (
    GradientBoostedDecisionTreeClassifier,
    GradientBoostedDecisionTreeEstimator,
    GradientBoostedDecisionTreeQuantileRegressor,
    GradientBoostedDecisionTreeRanker,
    GradientBoostedDecisionTreeRegressor,
)
from tf_boosted.models.imported import from_lightgbm, from_xgboost

if _keras.backend.backend() != "tensorflow":
    raise ImportError("tf_boosted needs Keras's TensorFlow backend. Set KERAS_BACKEND=tensorflow.")
_load_ops()
# Released pickles hold these paths.
for _old, _new in {
    "_checks": "_util.checks",
    "data.input_rules": "features.input_rules",
    "data.schema": "features.schema",
    "ops.sketch": "_native.sketch",
}.items():
    _sys.modules[f"tf_boosted.{_old}"] = _sys.modules[f"tf_boosted.{_new}"]

__version__ = "0.2.0"
__all__ = [
    "BoostedTreesWarning",
    "DNNBoostedTreeCombinedClassifier",
    "DNNBoostedTreeCombinedEstimator",
    "DNNBoostedTreeCombinedRegressor",
    "GradientBoostedDecisionTreeClassifier",
    "GradientBoostedDecisionTreeEstimator",
    "GradientBoostedDecisionTreeQuantileRegressor",
    "GradientBoostedDecisionTreeRanker",
    "GradientBoostedDecisionTreeRegressor",
    "LearnerConfig",
    "callbacks",
    "cross_validate",
    "distillation",
    "from_lightgbm",
    "from_xgboost",
    "heads",
    "metrics",
    "ops",
]
