"""Work that runs one step ahead, on another thread."""

import threading

import pytest

from tf_boosted._util.overlap import overlapped


def test_it_keeps_the_order_and_takes_only_one_item_ahead():
    items = iter(range(5))
    results = overlapped(lambda item: item * item, items)
    assert (next(results), next(items), list(results)) == (0, 2, [1, 9, 16])


@pytest.mark.parametrize(
    ("function", "items"),
    [(lambda item: 1 / item, [1, 0, 1]), (abs, (1 / item for item in [1, 0]))],
    ids=["function", "items"],
)
def test_an_error_reaches_the_caller_and_leaves_no_thread(function, items):
    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        list(overlapped(function, items))
    assert set(threading.enumerate()) <= before
