"""Which settings of a model can be assigned, and what to say of the others."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from tf_boosted._util.checks import check_flag, check_optional_integer
from tf_boosted._util.hints import translation
from tf_boosted.models.arguments import argument_names

# With the check of each.
ASSIGNABLE: Mapping[str, Callable[[str, Any], Any]] = {
    "name": lambda _, value: value,
    "trainable": lambda _, value: value,
    "num_trees": functools.partial(check_optional_integer, low=1),
    "output_leaf_index": check_flag,
    "override_global_step_value": functools.partial(check_optional_integer, low=0),
}
_REMEDIES = {
    "learning_rate": "Assign model.optimizer.learning_rate.",
    "global_step": "Call model.global_step.assign.",
    "dtype_policy": "Pass dtype to a new model.",
}


@functools.lru_cache(maxsize=1024)
def remedy_for(model_class: type, name: str) -> str:
    """What to do instead. A name that no booster has for a setting is the user's to assign."""
    known = argument_names(model_class)
    if name in _REMEDIES or name in known:
        return _REMEDIES.get(name, "Pass it to a new model, which can load this one's weights.")
    return translation(name, known)
