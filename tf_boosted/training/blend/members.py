"""The kinds of tree model that a preset blends, and their training."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tf_boosted.config import LearnerConfig
from tf_boosted.ensemble.state import State
from tf_boosted.training.blend.sum_search import with_sums
from tf_boosted.training.dataset.derivation import allows_combinations
from tf_boosted.training.holdout.fold_models import is_in_time_order, on_all_rows
from tf_boosted.training.holdout.held_rows import HeldRows, Logits
from tf_boosted.training.holdout.round_choice import Budget, Trial
from tf_boosted.training.run import Logs, Run
from tf_boosted.training.start.defaults import resolved

BLENDING_ROWS = 20_000  # So many are held out, if five folds have them.
_LARGE_TABLE = 250_000  # With more rows, only the first two recipes are used.
# A member with more rounds gains nothing from keeping its folds' models, which would treble it.
_MOST_BAGGED_ROUNDS = 400
_MOST_LAYERS = 8  # Of an oblivious tree.


class _Recipe(NamedTuple):
    """Each change applies only where the user has left the setting to us."""

    name: str
    has_sums: bool = False
    leaves_factor: int = 1
    feature_fraction: float | None = None
    split_noise: float | None = None
    is_oblivious: bool = False

    def config(self, given: LearnerConfig, used: LearnerConfig) -> LearnerConfig:
        changes: dict[str, float | None] = {"split_noise": self.split_noise}
        if self.is_oblivious:
            assert used.max_leaves
            depth = min(round(math.log2(used.max_leaves * self.leaves_factor)), _MOST_LAYERS)
            given = given.replace(weak_learner_type="oblivious", max_tree_depth=depth)
        elif used.max_leaves and not given.max_leaves:
            changes["max_leaves"] = used.max_leaves * self.leaves_factor
            changes["max_tree_depth"] = used.max_tree_depth
        if given.feature_fraction_per_tree is None:
            changes["feature_fraction_per_level"] = self.feature_fraction
        return given.replace(**{k: v for k, v in changes.items() if getattr(given, k) is None})


PLAIN, _VARIED = _Recipe("plain"), _Recipe("varied", True, 1, 0.5, 1.5)
_RECIPES = (PLAIN, _VARIED, _Recipe("deep", False, 3, 0.5, 3.0))
# A few periods say little about which kind will do best later. Other seeds help whatever comes.
_IN_TIME_ORDER = (PLAIN, _VARIED, PLAIN, PLAIN)
# It takes as long as the others together, which only a combined model has to spare.
_OBLIVIOUS = _Recipe("oblivious", False, 8, None, 3.0, is_oblivious=True)


class Member(NamedTuple):
    name: str
    models: list[tuple[State, float]]  # With their shares of it.
    held: Logits
    rounds: int  # Of its model of all the rows.


class Members:
    """Each is tried on the folds, and then trained on all the rows."""

    def __init__(self, run: Run, trial: Trial, budget: Budget) -> None:
        self._run, self._budget = run, budget
        self._plain = self._with_sums = trial
        self.held = HeldRows(run, trial)
        self.trained: list[Member] = []
        self.unfinished: list[State] = []  # The folds' models of the member that is under way.
        self.show: Callable[[Logs], None] = lambda logs: None
        self._used = resolved(run.config, trial.rows.state.known.defaults, streaming=False)
        self._recipes = self._chosen_recipes()

    def _chosen_recipes(self) -> tuple[_Recipe, ...]:
        run, rows, given = self._run, self._plain.rows, self._run.config
        if given.max_number_of_unique_feature_columns:  # Each would choose its own.
            return (PLAIN,)
        if run.team.count(len(rows.examples)) > _LARGE_TABLE:
            return _RECIPES[:2]
        if is_in_time_order(run, rows):
            return _IN_TIME_ORDER
        is_free = (
            self._used.max_leaves and not given.max_leaves and given.pruning_mode == "pre_prune"
        )
        return (*_RECIPES, _OBLIVIOUS) if run.settings.prelude.network and is_free else _RECIPES

    def __len__(self) -> int:
        return len(self._recipes)

    def _watch(self, rounds: int, loss: float, states: list[State]) -> None:
        self.unfinished = states
        self.show({"held_out_loss": loss})

    def train_next(self) -> None:
        index, run = len(self.trained), self._run
        recipe = self._recipes[index]
        trial = self._with_sums if recipe.has_sums else self._plain
        own = run.with_settings(
            config=recipe.config(run.config, self._used), seed=run.settings.seed + index
        )
        found, rounds = trial.race(own, self._budget, self._watch)
        held = self.held.logits(found.states)
        if not index and allows_combinations(run):
            pilots = [run.trained(state) for state in found.states]
            rows = with_sums(run, trial.rows, self.held, pilots, held)
            self._with_sums = trial._replace(rows=rows or trial.rows)
        whole = on_all_rows(own, trial.rows, rounds, lambda: self.show({}))
        is_bagged = rounds <= _MOST_BAGGED_ROUNDS and len(found.states) > 1 and len(self) > 1
        # In time order, no fold has seen the latest rows.
        bag = found.states if is_bagged and not is_in_time_order(run, trial.rows) else []
        models = [(whole, 0.5 if bag else 1.0), *((state, 0.5 / len(bag)) for state in bag)]
        self.trained.append(Member(recipe.name, models, held, rounds))
