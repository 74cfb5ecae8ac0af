"""The head for the lists that answer queries."""

import keras
import numpy as np

from tf_boosted._native.losses import Derivatives, lambda_rank
from tf_boosted.data.examples import EncodedRows
from tf_boosted.data.labels import LabelSpec
from tf_boosted.distribute.team import Team
from tf_boosted.heads.base import MAX_LOGIT_STEP, ValueHead
from tf_boosted.heads.objective import Objective, weighted_sum
from tf_boosted.metrics import NDCG

_LAMBDA_RANK_PLACES = 30


class LambdaRankObjective(Objective):
    logs_what_it_derives = True

    def derive(
        self, logits: np.ndarray, rows: EncodedRows, full_hessian: bool = False
    ) -> Derivatives:
        assert rows.group_splits is not None
        losses, gradients, hessians = lambda_rank(
            logits[:, 0], rows.labels[:, 0], rows.group_splits, _LAMBDA_RANK_PLACES
        )
        return Derivatives(weighted_sum(losses, rows.weights), gradients, hessians)


class RelevanceHead(ValueHead):
    """Graded relevance, by LambdaMART. It needs the rows grouped into `Queries`."""

    loss_name = "LambdaMART"
    label_range = (0.0, 100.0)
    step_limit = MAX_LOGIT_STEP

    def _width(self) -> int:
        return 1

    def objective(self, spec: LabelSpec, team: Team) -> Objective:
        return LambdaRankObjective()

    def check_compiled_loss(self) -> None:
        raise ValueError("loss and query_column cannot be combined: queries use LambdaMART.")

    def default_metrics(self) -> list[keras.metrics.Metric]:
        return [NDCG()]
