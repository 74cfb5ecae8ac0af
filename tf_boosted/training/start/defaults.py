"""The settings that are left to the data: chosen at the first `fit`, and saved with the model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_boosted.config import MAX_DEPTH, LearnerConfig
from tf_boosted.data.examples import EncodedRows
from tf_boosted.data.labels import LabelSpec
from tf_boosted.ensemble.state import Metadata
from tf_boosted.features.schema import Schema
from tf_boosted.training.run import Run
from tf_boosted.training.settings import Settings
from tf_boosted.training.start.centring import BestConstant

# In examples of typical weight and curvature.
IN_EXAMPLES = {"l2": 1.0, "min_node_weight": 1e-3, "category_smoothing": 10.0}
# For a stream, whose size is not known, and for an imported model.
_PLAIN = {"max_tree_depth": 6, "subsample": 1.0, "split_noise": 0.0}
_LEAF_WISE_DEPTH = 14  # Deeper trees gain little, and slow the exported graphs.
_NOISE, _FEWEST_NOISY_ROWS, _MOST_NOISY_VALUES = 0.8, 200, 4_000_000
_ROWS_FOR_A_RARE_ONE = 8
_FEWEST_SAMPLED_ROWS, _SAMPLE_ROWS = 50_000, 250_000


def _example_weight(start: BestConstant) -> float:
    """Typical values are taken on the low side, so that no output or light row is drowned."""
    encoded, team = start.encoded, start.run.team
    curvature = start.fixed_curvature
    if curvature is None:
        curvature = min((median for median in start.curvatures if median > 0), default=1.0)
    weight = 1.0
    if team.any(encoded.weights is not None):
        weights = np.ones(len(encoded.labels)) if encoded.weights is None else encoded.weights
        weight = team.quantile(weights, 0.25)
    return weight * encoded.weight_unit * curvature


def telling_rows(run: Run, spec: LabelSpec, encoded: EncodedRows) -> float:
    """The number of rows, or less if nearly all are of one class, or have the label zero."""
    labels, team = run.head.outcomes(encoded.labels), run.team
    if spec.classes and labels.shape[1] == 1:
        counts = team.sum(np.bincount(labels[:, 0].astype(np.intp), minlength=len(spec.classes)))
        num_rows, others = counts.sum(), counts.sum() - counts.max()
    else:
        num_rows, others = team.sum([len(labels), int(labels.any(axis=1).sum())])
    return float(min(num_rows, _ROWS_FOR_A_RARE_ONE * max(others, 1)))


def _by_size(num_rows: int, telling: float, num_columns: int, spec: LabelSpec) -> dict[str, float]:
    """Small tables need their variance cut, and large ones their time."""
    # A tree that serves several outputs needs more leaves to tell them apart, but each costs more.
    leaves = min(telling**0.5 / 2, 64) if spec.num_outputs > 1 else min(telling**0.5 / 3.5, 128)
    noisy = num_rows >= _FEWEST_NOISY_ROWS and num_rows * num_columns <= _MOST_NOISY_VALUES
    # With under a quarter of the rows, the loss at convergence begins to rise.
    share = min(max(_SAMPLE_ROWS / num_rows, 0.25), 0.5)
    return {
        "max_leaves": int(max(leaves, 6, 16 * (telling / num_rows) ** 0.5)),
        "split_noise": _NOISE if noisy else 0.0,
        "subsample": share if num_rows >= _FEWEST_SAMPLED_ROWS else 1.0,
    }


def choose(start: BestConstant, schema: Schema, whole_data: bool) -> dict[str, float]:
    run, spec = start.run, start.spec
    example, num_rows = _example_weight(start), run.team.count(len(start.encoded.labels))
    chosen = {name: count * example for name, count in IN_EXAMPLES.items()}
    if whole_data:
        telling = telling_rows(run, spec, start.encoded)
        chosen |= _by_size(num_rows, telling, sum(schema.widths.values()), spec)
        if run.config.interaction_constraints == ():  # Many small steps make a shape smooth.
            chosen["max_leaves"] = max(chosen["max_leaves"] // 12, 3)
            chosen["split_noise"] *= 2.5
        # Rows of a rare class start with next to no Hessian, and must still be able to fill a leaf.
        chosen["min_node_weight"] *= telling / num_rows
        chosen["category_smoothing"] *= max(telling / num_rows, 0.2)
    run.objective(spec).adjust_defaults(chosen, num_rows, example)
    return chosen


def resolved(config: LearnerConfig, chosen: Mapping[str, float], streaming: bool) -> LearnerConfig:
    """With the chosen values wherever the user gave none."""
    values: dict[str, Any] = {**_PLAIN, **chosen, **(_PLAIN if streaming else {})}
    values["sampling_method"] = "gradient" if config.subsample is None else "uniform"
    by_layer = config.weak_learner_type == "oblivious" or config.growing_mode == "layer_by_layer"
    if config.max_leaves:
        values["max_tree_depth"] = MAX_DEPTH
    elif config.max_tree_depth or config.each_tree_start or by_layer or streaming:
        values["max_leaves"] = None
    elif "max_leaves" in values:
        values["max_tree_depth"] = _LEAF_WISE_DEPTH
    if config.sampling_method == "uniform":
        values["subsample"] = 1.0
    return config.replace(**{k: v for k, v in values.items() if getattr(config, k) is None})


def choice_facts(metadata: Metadata, settings: Settings) -> list[tuple[str, str]]:
    """What the first `fit` took from the data, as the two halves of each line of `summary`."""
    given, (time_column, rounds, held_out, members, *shares) = settings.config, metadata.choices
    used = resolved(given, metadata.defaults, streaming=settings.examples_per_layer is not None)
    values = {
        name: getattr(used, name) for name in metadata.defaults if getattr(given, name) is None
    }
    chosen = ", ".join(f"{name}={value:.3g}" for name, value in values.items() if value is not None)
    facts = [("Chosen from the data:", chosen)] if chosen else []
    if members:
        blend = ", ".join(f"{name} {own:.0%}" for name, own in members)
        facts.append((f"Blend of trees, chosen on {held_out}:", blend))
    elif rounds is not None:
        facts.append(("Number of trees:", f"{rounds:,}, chosen on {held_out}"))
    if settings.prelude.network and held_out:
        facts.append(("The network's share of the logits:", f"{sum(shares):.0%}"))
    if time_column is not None:
        reason = "" if time_column == settings.time_column else ", as the rows were sorted by it"
        facts.append(("Ordered in time by", f"{time_column!r}{reason}"))
    if settings.group_column is not None:
        facts.append(("Grouped by", repr(settings.group_column)))
    return facts
