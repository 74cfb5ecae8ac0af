"""What the methods that are written outside the model's class need of it."""

from typing import Any, Protocol

from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.training.fit.fitter import Fitter


class Model(Protocol):
    name: str
    output_leaf_index: bool
    _fitter: Fitter

    def _as_trained(self) -> TrainedModel: ...
    def _shared_arguments(self) -> dict[str, Any]: ...
