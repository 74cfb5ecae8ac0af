"""What scikit-learn's names for losses stand for."""

from typing import Any

import tensorflow as tf

from tf_boosted import heads
from tf_boosted.heads.base import Head, serializable


@serializable
def exponential_loss(y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
    """AdaBoost's loss, of a probability whose logit is twice that method's score."""
    odds = tf.sqrt(tf.maximum(y_pred, 1e-14) / tf.maximum(1 - y_pred, 1e-14))
    return tf.reduce_mean(y_true / odds + (1 - y_true) * odds, axis=-1)


def for_classes(loss: Any, num_classes: int) -> Any:
    """What to compile with."""
    if loss == "exponential" and num_classes > 2:
        raise ValueError(f"loss='exponential' is for two classes, but y has {num_classes}.")
    named = {"log_loss": None, "exponential": exponential_loss}
    return named.get(loss, loss) if isinstance(loss, str) else loss


def for_values(loss: Any, quantile: Any) -> tuple[Head | None, Any]:
    """A head, or else what to compile with."""
    if (loss == "quantile") != (quantile is not None):
        raise ValueError("loss='quantile' and quantile, its level in (0, 1), need each other.")
    if loss == "quantile":
        return heads.QuantileHead(quantile), None
    if loss == "gamma":
        return heads.GammaHead(), None
    named = {"squared_error": None, "absolute_error": "mean_absolute_error"}
    return None, named.get(loss, loss) if isinstance(loss, str) else loss
