"""What each `tf.distribute` strategy means for a tree model."""

from __future__ import annotations

import functools

import tensorflow as tf

from tf_boosted.distribute.collectives import CollectiveTeam
from tf_boosted.training.team import Team


def has_parameter_servers(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.experimental.ParameterServerStrategy)


@functools.cache
def team_of(strategy: tf.distribute.Strategy) -> Team:
    """A worker is a process: its threads already share the work that its replicas would.

    All models share one team, as one's callback may call another.
    """
    resolver = strategy.cluster_resolver
    if resolver is None or has_parameter_servers(strategy):
        return Team()
    jobs = resolver.cluster_spec().as_dict()
    tasks = [(job, index) for job in ("chief", "worker") for index in range(len(jobs.get(job, ())))]
    own = (resolver.task_type, resolver.task_id)
    if len(tasks) < 2 or own not in tasks:
        return Team()
    return CollectiveTeam(strategy, len(tasks), tasks.index(own))
