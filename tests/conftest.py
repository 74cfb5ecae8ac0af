import gc
import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# The processes that tests start import from these folders too.
os.environ["PYTHONPATH"] = os.pathsep.join(
    [
        *sorted({str(path.parent) for path in Path(__file__).parent.rglob("*.py")}),
        *filter(None, [os.environ.get("PYTHONPATH")]),
    ]
)

import keras
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded_layers():
    keras.utils.set_random_seed(0)


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full collection walks all that TensorFlow and Keras import.
    gc.set_threshold(100_000, 20, 20)  # Tracing makes objects by the million.
