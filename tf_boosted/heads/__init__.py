"""Heads for `GradientBoostedDecisionTreeEstimator`: each is a logit width, a loss and a link.

Losses are per example as in Keras, so with several outputs they are the mean over the outputs.
A width that is left as None is taken from the labels.
"""

from tf_boosted.heads.aft import AFTHead
from tf_boosted.heads.classes import BinaryHead, MultiClassHead, MultiLabelHead
from tf_boosted.heads.cox import CoxHead
from tf_boosted.heads.custom import CustomLossHead
from tf_boosted.heads.normal import NormalHead
from tf_boosted.heads.quantiles import QuantileHead
from tf_boosted.heads.values import GammaHead, PoissonHead, RegressionHead, TweedieHead

__all__ = [
    "AFTHead",
    "BinaryHead",
    "CoxHead",
    "CustomLossHead",
    "GammaHead",
    "MultiClassHead",
    "MultiLabelHead",
    "NormalHead",
    "PoissonHead",
    "QuantileHead",
    "RegressionHead",
    "TweedieHead",
]
