"""Makes a Keras model of what an importer has read."""

import contextlib
import dataclasses
import os
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tf_boosted.ensemble.format import to_arrays
from tf_boosted.ensemble.record import TrainingRecord, stamp_of
from tf_boosted.ensemble.state import Metadata, State
from tf_boosted.importing import layout, lightgbm_reader, objectives, xgboost_reader
from tf_boosted.importing.foreign import ForeignModel
from tf_boosted.models import estimators
from tf_boosted.models.estimators import TreeModel
from tf_boosted.training.start.defaults import IN_EXAMPLES

# Arguments that the file settles, or that only a first `fit` reads.
_SETTLED = (
    "feature_columns",
    "categorical_features",
    "sparse_absent",
    "feature_engineering_fn",
    "preprocessing",
    "category_statistics",
)

# Arguments that only a table with names can satisfy.
_NEEDING_NAMES = (
    "query_column",
    "ranking_model_pair_keys",
    "weight_column_name",
    "offset_column_name",
)


@contextlib.contextmanager
def _reading(library: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):  # What overflows is refused as not finite.
            yield
    except ValueError as error:
        raise ValueError(f"This {library} model cannot be imported: {error}") from None


def _model_of(library: str, foreign: ForeignModel, settings: dict[str, Any]) -> TreeModel:
    num_outputs, names = len(foreign.bias), foreign.names
    with _reading(library):
        choice = objectives.choose(foreign.objective, num_outputs, foreign.classes)
        if not names and any(settings.get(key) is not None for key in _NEEDING_NAMES):
            names = [str(column) for column in range(foreign.num_columns)]
            foreign = dataclasses.replace(foreign, names=names)
        schema, trees, rules = layout.lay_out(foreign)
    arguments = dict(choice.arguments)
    if num_outputs > 1 and len(trees) and trees.width == 1:
        arguments["multi_class_strategy"] = "tree_per_class"
    if fixed := [name for name in (*arguments, *_SETTLED) if name in settings]:
        raise ValueError(f"{fixed[0]} is settled by the {library} model. Leave it out.")
    if foreign.objective.kind == "ranking" and "ranking_model_pair_keys" not in settings:
        arguments["query_column"] = "query"
    arguments["sparse_absent"] = "zero" if foreign.absent_is_zero else "missing"
    arguments["feature_engineering_fn"] = rules
    model_class = getattr(estimators, f"GradientBoostedDecisionTree{choice.kind}")
    model = model_class(**{**arguments, **settings})
    model._own_loss = choice.loss
    model.compile()

    labels = dataclasses.replace(model._label_spec(), link=choice.link)
    metadata = Metadata(schema, labels, IN_EXAMPLES, weight_unit=1.0, calibration=choice.curve)
    centred = model.center_bias
    state = State(metadata, foreign.bias, centred, trees.num_rounds + centred, trees)
    with _reading(library):
        model.set_weights([np.int64(trees.num_rounds), *to_arrays(state).values()])
    model._fitter.recorder.assign(TrainingRecord(stamp_of(state), imported_from=library))
    return model


def _import(
    library: str,
    reader: types.ModuleType,
    methods: tuple[str, ...],
    source: Any,
    settings: dict[str, Any],
) -> TreeModel:
    is_path = isinstance(source, (str, os.PathLike))
    if not is_path and not any(hasattr(type(source), method) for method in methods):
        raise TypeError(
            f"model_or_path must be {library}'s Booster or scikit-learn model, or the path of a "
            f"file that one saved; received {type(source).__module__}.{type(source).__name__}."
        )
    with _reading(library):
        foreign = reader.read(Path(source).read_bytes()) if is_path else reader.read_live(source)
    return _model_of(library, foreign, settings)


def from_xgboost(model_or_path: Any, **settings: Any) -> TreeModel:
    """Imports an XGBoost model.

    Args:
        model_or_path: A `Booster`, a fitted scikit-learn wrapper, or the path of a JSON or UBJSON
            file from `save_model`. A file needs no XGBoost.
        **settings: Arguments of the new model, such as `learning_rate` for further training.

    Returns:
        An ordinary model that predicts the same.

    Raises:
        ValueError: If the model is malformed, or uses something that has no equivalent here.

    Example:
        ```python
        import xgboost

        source = xgboost.XGBClassifier(n_estimators=5).fit(x.to_numpy(), y == "benign")
        model = tfbt.from_xgboost(source)
        ```
    """
    return _import("XGBoost", xgboost_reader, ("save_raw", "get_booster"), model_or_path, settings)


def from_lightgbm(model_or_path: Any, **settings: Any) -> TreeModel:
    """Imports a LightGBM model.

    Args:
        model_or_path: A `Booster`, a fitted scikit-learn wrapper, or the path of a text file from
            `save_model`. A file needs no LightGBM.
        **settings: Arguments of the new model, such as `learning_rate` for further training.

    Returns:
        An ordinary model that predicts the same.

    Raises:
        ValueError: If the model is malformed, or uses something that has no equivalent here.

    Example:
        ```python
        import lightgbm

        source = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1).fit(x.to_numpy(), y)
        model = tfbt.from_lightgbm(source)
        ```
    """
    methods = ("model_to_string", "booster_")
    return _import("LightGBM", lightgbm_reader, methods, model_or_path, settings)
