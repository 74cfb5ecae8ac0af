"""A team that talks through TensorFlow's collective ops.

A collective is bound to one shape, and a mismatch ends all collectives until the process restarts.
So every exchange opens with a frame of one fixed size, in which each worker says what it is about
to do, or that it has failed. Small values fit in the frame itself. Only a tree's histograms go
without one, as from its first exchange on all workers run the same native code on the same sums.
"""

import builtins
import contextlib
import functools
import pickle
from collections.abc import Iterator
from typing import TypeVar

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tf_boosted._compat.strategies import local_dataset, shuffles_without_seed
from tf_boosted._native.booster import Reduce
from tf_boosted._util.checks import warn
from tf_boosted.distribute.team import Team

T = TypeVar("T")

_FRAME_WORDS, _HEADER_WORDS = 256, 3
_MOST_PIECE_WORDS = 1 << 16  # A long value goes in pieces, as each is copied many times on its way.
_FAILED, _GATHER, _SUM, _MAX, _FINISHED = range(5)
# Far from the keys that TensorFlow's strategies count up from 1.
_FIRST_KEY = 1 << 29
# Shared by all teams, as a key stays bound to its shape for the life of the process.
_instance_keys: dict[tuple[int, int], int] = {}


def _words(payload: bytes, count: int) -> np.ndarray:
    return np.frombuffer(payload[: 8 * count].ljust(8 * count, b"\0"), np.int64)


class CollectiveTeam(Team):
    def __init__(self, strategy: tf.distribute.Strategy, size: int, rank: int) -> None:
        self._strategy, self.size, self.rank = strategy, size, rank
        self.bytes_sent = 0  # By this worker, around TensorFlow's ring.
        self.num_collectives = 0
        self._all_know = False  # Whether the present error needs no telling.

    def _collective(self, kind: int, array: np.ndarray) -> np.ndarray:
        key = _instance_keys.setdefault((kind, array.size), _FIRST_KEY + len(_instance_keys))
        arguments = {"input": array, "group_size": self.size, "ordering_token": []}
        arguments |= {"group_key": _FIRST_KEY, "instance_key": key}
        copies = (self.size - 1) * (1 if kind == _GATHER else 2 / self.size)
        self.bytes_sent += int(array.nbytes * copies)
        self.num_collectives += 1
        try:
            with tf.device("/CPU:0"):
                if kind == _GATHER:
                    return tf.raw_ops.CollectiveGatherV2(**arguments).numpy().reshape(self.size, -1)
                merge = "Add" if kind == _SUM else "Max"
                return tf.raw_ops.CollectiveReduceV2(
                    **arguments, merge_op=merge, final_op="Id"
                ).numpy()
        except tf.errors.OpError:
            self._all_know = True  # A worker is lost, and no collective will run again.
            raise

    def _exchange(self, purpose: int, payload: bytes) -> list[bytearray]:
        """Every worker's payload, once it is clear that all are sound and have one purpose."""
        self._all_know = purpose == _FAILED
        room = _FRAME_WORDS - _HEADER_WORDS
        header = np.array([self.rank, purpose, len(payload)], np.int64)
        frames = self._collective(_GATHER, np.concatenate([header, _words(payload, room)]))
        order = np.argsort(frames[:, 0])
        purposes, lengths = frames[order, 1], frames[order, 2].tolist()
        bodies, longest = frames[order, _HEADER_WORDS:], max(lengths)
        payloads = [bytearray(body.tobytes()[:n]) for body, n in zip(bodies, lengths, strict=True)]
        words = min(1 << (longest // 8).bit_length(), _MOST_PIECE_WORDS)
        for at in range(8 * room, longest, 8 * words):
            pieces = self._collective(_GATHER, _words(payload[at : at + 8 * words], words))
            for found, length, row in zip(payloads, lengths, order, strict=True):
                found += pieces[row].tobytes()[: length - len(found)]
        if purpose != _FAILED and (purposes != purpose).any():
            self._all_know = True
            failed = np.flatnonzero(purposes == _FAILED)
            raise _failure(failed[0], payloads[failed[0]]) if len(failed) else _out_of_step()
        return payloads

    def gather(self, value: T) -> list[T]:
        return [pickle.loads(payload) for payload in self._exchange(_GATHER, pickle.dumps(value))]

    def _reduce(self, kind: int, given: ArrayLike) -> np.ndarray:
        array = np.asarray(given, np.float64)
        is_small = array.size < _FRAME_WORDS - _HEADER_WORDS
        size = np.int64(array.size).tobytes()
        payloads = self._exchange(kind, size + array.tobytes() if is_small else size)
        if not all(payload.startswith(size) for payload in payloads):
            raise _out_of_step()
        if not is_small:
            return self._collective(kind, array.ravel()).reshape(array.shape)
        parts = np.stack([np.frombuffer(payload[8:], np.float64) for payload in payloads])
        return (parts.sum(axis=0) if kind == _SUM else parts.max(axis=0)).reshape(array.shape)

    def sum(self, array: ArrayLike) -> np.ndarray:
        return self._reduce(_SUM, array)

    def max(self, array: ArrayLike) -> np.ndarray:
        return self._reduce(_MAX, array)

    def _combine(self, values: np.ndarray, num_maxima: int) -> np.ndarray:
        if not num_maxima or len(values) >= _FRAME_WORDS:
            return super()._combine(values, num_maxima)
        parts = np.stack([np.frombuffer(own) for own in self._exchange(_MAX, values.tobytes())])
        return np.r_[parts[:, :num_maxima].max(axis=0), parts[:, num_maxima:].sum(axis=0)]

    @contextlib.contextmanager
    def in_lockstep(self) -> Iterator[Reduce]:
        """What fails after the first exchange fails on all, unless one's memory or disk fails.

        That one cannot tell the others, who wait in a sum, and so it is lost to them.
        """
        has_begun = False

        def reduce(values: np.ndarray, num_maxima: int) -> np.ndarray:
            nonlocal has_begun
            if has_begun and not num_maxima and len(values) >= _FRAME_WORDS:
                return self._collective(_SUM, values)
            combined, has_begun = self._combine(values, num_maxima), True
            return combined

        try:
            yield reduce
        except (MemoryError, OSError):
            self._all_know |= has_begun
            raise

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        try:
            yield
            self._exchange(_FINISHED, b"")
        except Exception as error:
            if not self._all_know:
                self._exchange(_FAILED, pickle.dumps((type(error).__name__, str(error))))
            raise

    def shard(self, dataset: tf.data.Dataset) -> tuple[tf.data.Dataset, int]:
        policies = tf.data.experimental.AutoShardPolicy
        policy = dataset.options().experimental_distribute.auto_shard_policy
        if policy not in (policies.FILE, policies.OFF) and shuffles_without_seed(dataset):
            warn(
                "The dataset is shuffled without a seed, so the workers may each take their share "
                "from a different order, repeating some rows and dropping others. Give shuffle a "
                "seed."
            )
        found = local_dataset(self._strategy.experimental_distribute_dataset(dataset))
        assert found is not None
        return found


def _failure(rank: int, payload: bytearray) -> Exception:
    name, message = pickle.loads(payload)
    kind = getattr(builtins, name) if name in ("ValueError", "TypeError") else RuntimeError
    return kind(f"Worker {rank} failed with {name}: {message}")


def _out_of_step() -> Exception:
    return RuntimeError(
        "The workers are out of step. All must make the same calls to fit, evaluate and "
        "train_on_batch, in the same order, also from callbacks."
    )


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
