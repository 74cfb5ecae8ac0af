"""An array in a file, against the same one in memory."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from spilling import lower_limits

from tf_boosted.data import stored


def selections(rng, count):
    first, end = np.sort(rng.integers(-count - 2, count + 3, 2))
    some = rng.integers(max(count, 1), size=rng.choice([0, 3, 300]) * (count > 0))
    return [
        slice(first, end),
        slice(None, None, 3),
        np.sort(some),
        some - 1,
        rng.random(count) < 0.7,
    ]


@settings(max_examples=150)
@given(
    st.integers(0, 10**6),
    st.sampled_from([(), (3,), (2, 2)]),
    st.lists(st.sampled_from(["f4", "f8", "i8", "u8", "i2", "?"]), min_size=1, max_size=4),
)
def test_any_selection_of_joined_parts(seed, shape, dtypes):
    rng, spool = np.random.default_rng(seed), stored.Spool(None)
    scales = 10 ** rng.integers(0, 5, len(dtypes))
    parts = [
        (rng.uniform(-(dtype != "u8"), 1, (rng.integers(1, 900), *shape)) * scale).astype(dtype)
        for dtype, scale in zip(dtypes, scales, strict=True)
    ]
    with pytest.MonkeyPatch.context() as monkeypatch:
        lower_limits(monkeypatch)
        expected, found = np.concatenate(parts), stored.joined([*map(spool.store, parts)])
        for _ in range(3):
            key = selections(rng, len(expected))[rng.integers(5)]
            key = (slice(None), 1) if expected.ndim == 2 and rng.random() < 0.3 else key
            expected, found = expected[key], found[key]
            np.testing.assert_array_equal(np.asarray(found), expected, strict=True)
            np.testing.assert_array_equal(found * 2 > found, expected * 2 > expected)
            assert found.sum() == expected.sum()


@pytest.mark.parametrize("edge", [127, 128, 2**15, 2**31, 2**63 - 1])
def test_integers_are_narrowed_only_as_far_as_they_fit(edge):
    for values in ([0, edge], [-edge, 0], [-edge - 1, edge]):
        assert np.asarray(stored.Spool(None).store(np.array(values))).tolist() == values
