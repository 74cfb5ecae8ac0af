"""Keeps the paths that released pickles hold valid, where their classes have since moved."""

from __future__ import annotations

from tf_boosted._native import sketch
from tf_boosted._util import checks
from tf_boosted.features import input_rules, schema

MODULES = {
    "tf_boosted._checks": checks,
    "tf_boosted.data.input_rules": input_rules,
    "tf_boosted.data.schema": schema,
    "tf_boosted.ops.sketch": sketch,
}
