"""Makes a Keras model of what a reader has found."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tf_boosted.data.input_rules import InputRules
from tf_boosted.ensemble.state import Metadata, State
from tf_boosted.ensemble.trees import Trees
from tf_boosted.importing import layout, lightgbm_reader, objectives, xgboost_reader
from tf_boosted.importing.fields import MAX_INDEX
from tf_boosted.importing.foreign import Ensemble
from tf_boosted.models.base import BoostedTreesModel
from tf_boosted.training.defaults import IN_EXAMPLES

# Arguments that the file settles, or that only a first `fit` reads.
_SETTLED = (
    "feature_columns",
    "categorical_features",
    "sparse_absent",
    "feature_engineering_fn",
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


def _input_rules(ensemble: Ensemble, codes: dict[int, np.ndarray]) -> InputRules | None:
    coded = [column for column, values in ensemble.categories.items() if values is None]
    last_codes = [
        (column, int(codes[column][-1]) if ensemble.keeps_other_codes else MAX_INDEX)
        for column in coded
        if ensemble.keeps_other_codes or ensemble.may_lack_categories
    ]
    if not last_codes and ensemble.missing_range is None:
        return None
    return InputRules(
        ensemble.num_columns,
        ensemble.names,
        last_codes,
        ensemble.missing_range,
        ensemble.missing_columns,
    )


def _model_of(library: str, ensemble: Ensemble, settings: dict[str, Any]) -> BoostedTreesModel:
    num_outputs, names = len(ensemble.bias), ensemble.names
    with _reading(library):
        choice = objectives.choose(ensemble.objective, num_outputs, ensemble.classes)
        if not names and any(settings.get(key) is not None for key in _NEEDING_NAMES):
            names = [str(column) for column in range(ensemble.num_columns)]
            ensemble = dataclasses.replace(ensemble, names=names)
        codes = layout.category_codes(ensemble)
        schema, columns = layout.make_schema(ensemble, names, codes)
        trees = Trees(layout.tree_arrays(ensemble, columns, codes))
    arguments = dict(choice.arguments)
    if num_outputs > 1 and len(trees) and trees.arrays["values"].shape[1] == 1:
        arguments["multi_class_strategy"] = "tree_per_class"
    if fixed := [name for name in (*arguments, *_SETTLED) if name in settings]:
        raise ValueError(f"{fixed[0]} is settled by the {library} model. Leave it out.")
    if ensemble.objective.kind == "ranking" and "ranking_model_pair_keys" not in settings:
        arguments["query_column"] = "query"
    arguments["sparse_absent"] = "zero" if ensemble.absent_is_zero else "missing"
    arguments["feature_engineering_fn"] = _input_rules(ensemble, codes)
    model = choice.model_class(**{**arguments, **settings})
    model._session.own_loss = choice.loss
    model.compile()

    labels = dataclasses.replace(model._label_spec(), link=choice.link)
    metadata, centred = Metadata(schema, labels, IN_EXAMPLES, weight_unit=1.0), model.center_bias
    state = State(metadata, ensemble.bias, centred, trees.num_rounds + centred, trees)
    with _reading(library):
        model.set_weights([np.int64(trees.num_rounds), *state.to_arrays().values()])
    return model


def _import(
    library: str, reader: Any, methods: tuple[str, ...], source: Any, settings: dict[str, Any]
) -> BoostedTreesModel:
    is_path = isinstance(source, (str, os.PathLike))
    if not is_path and not any(hasattr(type(source), method) for method in methods):
        raise TypeError(
            f"model_or_path must be {library}'s Booster or scikit-learn model, or the path of a "
            f"file that one saved; received {type(source).__module__}.{type(source).__name__}."
        )
    with _reading(library):
        ensemble = reader.read(Path(source).read_bytes()) if is_path else reader.read_live(source)
    return _model_of(library, ensemble, settings)


def from_xgboost(model_or_path: Any, **settings: Any) -> BoostedTreesModel:
    """A model that predicts what an XGBoost model does. `docs/importing.md` has the details.

    Args:
        model_or_path: A `Booster`, a fitted scikit-learn wrapper, or the path of a JSON or UBJSON
            file from `save_model`. A file needs no XGBoost.
        **settings: Arguments of the new model, such as `learning_rate` for further training.

    Raises:
        ValueError: If the model is malformed, or uses something that has no equivalent here.
    """
    return _import("XGBoost", xgboost_reader, ("save_raw", "get_booster"), model_or_path, settings)


def from_lightgbm(model_or_path: Any, **settings: Any) -> BoostedTreesModel:
    """A model that predicts what a LightGBM model does. `docs/importing.md` has the details.

    Args:
        model_or_path: A `Booster`, a fitted scikit-learn wrapper, or the path of a text file from
            `save_model`. A file needs no LightGBM.
        **settings: Arguments of the new model, such as `learning_rate` for further training.

    Raises:
        ValueError: If the model is malformed, or uses something that has no equivalent here.
    """
    methods = ("model_to_string", "booster_")
    return _import("LightGBM", lightgbm_reader, methods, model_or_path, settings)
