"""Turns the functions that call a user's loss, metrics or network into graphs."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf


def quiet_function(function: Callable[..., Any], **options: Any) -> Any:
    """A `tf.function` with no warning on retracing, which counts all models' traces as one's."""
    traced = tf.function(function, **options)
    traced._omit_frequent_tracing_warning = True
    return traced


class Traced:
    """A `tf.function` that uses AutoGraph only if it must: converting Keras's code takes longer
    than training a small model does."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self._function, self._options = function, options
        self._graph, self._converts = quiet_function(function, autograph=False, **options), False

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self._graph(*arguments)
        except tf.errors.OperatorNotAllowedInGraphError:  # Python control flow on a tensor.
            if self._converts:
                raise
        self._graph, self._converts = quiet_function(self._function, **self._options), True
        return self._graph(*arguments)


def kept_apart(*tensors: tf.Tensor) -> list[tf.Tensor]:
    """Under XLA, keeps what makes them from being fused with what uses them."""
    from tensorflow.compiler.tf2xla.python import xla

    return xla.optimization_barrier(*tensors)


def graph_maker(eager: bool, make: Any = quiet_function) -> Callable[[Any], Any]:
    """What to wrap a function in: `make`, or nothing under `run_eagerly`."""
    return (lambda function: function) if eager else functools.partial(make, reduce_retracing=True)
