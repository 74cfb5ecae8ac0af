"""The part of a tree model that makes an assignment to a setting take effect, or refuses it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from tf_boosted._checks import check_flag, check_optional_integer
from tf_boosted._hints import translation
from tf_boosted.models.arguments import argument_names
from tf_boosted.models.exporting import TreeExportModel

_REMEDIES = {
    "learning_rate": "Assign model.optimizer.learning_rate.",
    "global_step": "Call model.global_step.assign.",
    "dtype_policy": "Pass dtype to a new model.",
}


@functools.lru_cache(maxsize=1024)
def _refusal(model_class: type, name: str) -> str:
    """What to do instead. A name that no booster has for a setting is the user's to assign."""
    known = argument_names(model_class)
    if name in _REMEDIES or name in known:
        return _REMEDIES.get(name, "Pass it to a new model, which can load this one's weights.")
    return translation(name, known)


class TreeSettingsModel(TreeExportModel):
    _assignable: ClassVar[Mapping[str, Callable[[str, Any], Any]]] = {
        "name": lambda _, value: value,
        "trainable": lambda _, value: value,
        "num_trees": functools.partial(check_optional_integer, low=1),
        "output_leaf_index": check_flag,
        "override_global_step_value": functools.partial(check_optional_integer, low=0),
    }
    _is_constructed = False

    def __setattr__(self, name: str, value: Any) -> None:
        model_class: type = type(self)
        # A user's subclass may have attributes of its own under any names.
        is_ours = model_class.__module__.startswith("tf_boosted.")
        if name in self._assignable:
            self._set(name, self._assignable[name](name, value))
        elif not self._is_constructed:
            self._set(name, value)
        elif name in ("optimizer", "dnn_optimizer"):
            if value is not None and value is not getattr(self, name, None):
                self._use_optimizer(value)
        elif name == "run_eagerly":
            self._plan = dataclasses.replace(self._plan, run_eagerly=bool(value))
            self._set(name, value)
        elif is_ours and (remedy := _refusal(model_class, name)):
            raise AttributeError(f"Assigning {name} to a model would have no effect. {remedy}")
        else:
            self._set(name, value)

    def _set(self, name: str, value: Any) -> None:
        """Assigns without a check."""
        super().__setattr__(name, value)
