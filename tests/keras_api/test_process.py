"""A model in its process: the limits of control groups, Ctrl-C, and the exit."""

import math

import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from support import Regressor, fitted, numeric, run_python

from tf_boosted._native import library
from tf_boosted._util import cgroups

V2 = "30 20 0:26 / {}/v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """31 20 0:27 {root} {{0}}/cpuset rw - cgroup cgroup rw,cpuset
32 20 0:28 {root} {{0}}/cpu,cpuacct rw shared:5 - cgroup cgroup rw,cpu,cpuacct
33 20 0:29 {root} {{0}}/memory rw - cgroup cgroup rw,memory
34 20 0:30 / {{0}}/unified rw - cgroup2 cgroup2 rw"""
IN_V1 = "4:memory:/a/m\n3:cpuset:/other\n2:cpu,cpuacct:/a/b\n0::/"


def v1_quota(folder, quota):
    return {
        f"cpu,cpuacct/{folder}/cpu.cfs_quota_us": quota,
        f"cpu,cpuacct/{folder}/cpu.cfs_period_us": 100000,
    }


@pytest.mark.parametrize(
    ("groups", "mounts", "files", "expected"),
    [
        ("0::/", V2, {"v2/cpu.max": "150000 100000", "v2/memory.max": 900}, (2, 900)),
        ("0::/a/b", V2, {"v2/a/b/cpu.max": "50000 100000", "v2/a/b/memory.max": 700}, (1, 700)),
        (
            "0::/a/b",
            V2,
            {
                "v2/cpu.max": "800000 100000",
                "v2/a/cpu.max": "300000 100000",
                "v2/a/b/cpu.max": "max 100000",
                "v2/c/cpu.max": "100000 100000",
                "v2/a/memory.max": 500,
                "v2/a/b/memory.max": "max",
            },
            (3, 500),
        ),
        (
            IN_V1,
            V1.format(root="/"),
            v1_quota("", -1)
            | v1_quota("a", 600000)
            | v1_quota("a/b", 400000)
            | v1_quota("other", 100000)
            | {"memory/memory.limit_in_bytes": 2**63, "memory/a/m/memory.limit_in_bytes": 300},
            (4, 300),
        ),
        (
            IN_V1,
            V1.format(root="/a"),
            v1_quota("", 600000) | v1_quota("b", 500000) | {"memory/memory.limit_in_bytes": 200},
            (5, 200),
        ),
        (IN_V1, V1.format(root="/elsewhere"), v1_quota("", 200000), (2, math.inf)),
        (IN_V1, V1.format(root="/"), v1_quota("a/b", -1), (math.inf, math.inf)),
    ],
    ids=["root", "own", "above", "v1", "v1_container", "v1_moved", "v1_unlimited"],
)
def test_the_tightest_limit_of_the_groups(groups, mounts, files, expected, tmp_path, monkeypatch):
    files = {**files, "cgroup": groups, "mountinfo": mounts.format(tmp_path)}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    assert (cgroups.cpus(), cgroups.memory_bytes()) == expected


def test_without_control_groups_there_is_no_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    assert cgroups.cpus() == cgroups.memory_bytes() == math.inf


@pytest.mark.parametrize("is_sparse", [False, True])
def test_long_work_is_cut_into_short_ops_with_the_same_results(is_sparse, monkeypatch):
    x, y = numeric(1000)
    x = scipy.sparse.csr_matrix(np.maximum(x, 0)) if is_sparse else x
    model, sizes = fitted(Regressor(num_trees=10), x, y), []
    jobs = (model.predict, model.predict_leaf_index, lambda x: model.explain(x).values)
    expected = [job(x) for job in jobs]

    def watched(op):
        return lambda **inputs: sizes.append(len(inputs["dense"])) or op(**inputs)

    for name in ("tfbt_predict", "tfbt_predict_leaves", "tfbt_explain"):
        monkeypatch.setattr(library.load(), name, watched(getattr(library.load(), name)))
    monkeypatch.setattr(library, "_STEPS_PER_THREAD", 1280)
    monkeypatch.setattr(library, "num_threads", lambda: 1)
    for job, whole in zip(jobs, expected, strict=True):
        np.testing.assert_array_equal(job(x), whole)
    assert sizes == ([128] * 7 + [104]) * 3


def test_a_large_result_goes_back_to_tensorflow_without_a_copy():
    tensor = tf.reshape(tf.range(40_000), [200, 200])
    view = library.as_array(tensor)
    assert library.as_tensor(view.reshape(200, -1)) is tensor
    assert not view.flags.writeable
    for other in (view.T, view[1:], view[::-1], view.ravel(), view.view(np.float32)):
        np.testing.assert_array_equal(library.as_tensor(other), other)


def test_the_exit_waits_for_daemon_threads_to_end():
    code = """
        import atexit, threading

        threads = []

        @atexit.register  # First, so that it runs last.
        def report():
            for thread in threads:
                thread.join(60)
            print([thread.is_alive() for thread in threads])

        from support import Regressor, fitted, numeric

        x, y = numeric(20_000)
        model = fitted(Regressor(num_trees=20), x, y)

        def repeat(job, started):
            while True:
                started.set()
                job()

        for job in (
            lambda: model.predict(x),
            lambda: model.explain(x),
            lambda: fitted(Regressor(num_trees=10**6), x, y),
        ):
            started = threading.Event()
            threads.append(threading.Thread(target=repeat, args=(job, started), daemon=True))
            threads[-1].start()
            started.wait()
    """
    assert run_python(code) == "[False, False, False]\n"
