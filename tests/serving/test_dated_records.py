"""An export cannot tell the unit of a date, so `export` says it, and checks warm-up records."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from support import Regressor, fitted


def test_the_unit_and_the_name_in_a_record_are_said_and_checked(tmp_path, capsys):
    x = pd.DataFrame({"sent on": pd.date_range("2024-01-01", periods=50)})
    model = fitted(Regressor(num_trees=3), x, np.arange(50))

    def export(value):
        example = tf.train.Example()
        example.features.feature["sent on"].int64_list.value.append(value)
        model.export(tmp_path / "1", warmup_data=[example.SerializeToString(), b""])

    export(nanoseconds := x["sent on"][0].value)
    assert "sent_on: int64 (None,) in nanoseconds, for column 'sent on'" in capsys.readouterr().out
    with pytest.raises(ValueError, match="too small to be nanoseconds"):
        export(nanoseconds // 1000)
