"""Checks of the C++ source. Its unit tests are in `native`, and `.ci/sanitize` runs them."""

import os
import re
import shlex
import subprocess

import tensorflow as tf
from support import ROOT

COMPILE = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++17", f"-I{ROOT / 'ops'}"]


def test_our_declarations_match_the_installed_c_api():
    headers = ["kernels.h", "ops.h", "tf_status.h", "tf_tensor.h"]
    source = "".join(f'#include "tensorflow/c/{header}"\n' for header in headers)
    source += '#define TFBT_TENSORFLOW_TYPES_DECLARED\n#include "kernels/framework/c_api.h"\n'
    # A C function that is declared twice, in two different ways, does not compile.
    command = [*COMPILE, f"-I{tf.sysconfig.get_include()}", "-w", "-fsyntax-only", "-x", "c++", "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr[-3000:]


# Each folder of the core, and the others that it may include.
MAY_INCLUDE = {
    "base": set(),
    "data": {"base"},
    "objective": {"base"},
    "tree": {"base", "data"},
    "predict": {"base", "data", "tree"},
    "boost": {"base", "data", "objective", "tree"},
    "cpu": {"base", "data", "objective", "tree", "predict", "boost"},
}


def included_by(path):
    """All of our headers that the compiler would read, as paths within `ops`."""
    own = set(re.findall(r'#include "(.+)"', path.read_text()))
    return own.union(*(included_by(ROOT / "ops" / header) for header in own))


def test_includes_point_one_way_and_growing_a_tree_sees_no_rows():
    sources = [path for path in (ROOT / "ops/core").rglob("*") if path.suffix in (".h", ".cc")]
    assert {path.parent.name for path in sources} == MAY_INCLUDE.keys()
    for path in sources:
        folder, headers = path.parent.name, included_by(path)
        allowed = {f"core/{name}" for name in {folder, *MAY_INCLUDE[folder]}}
        assert {os.path.dirname(header) for header in headers} <= allowed, path
        if folder == "tree":
            of_data = {header for header in headers if header.startswith("core/data")}
            assert of_data <= {"core/data/bin_map.h", "core/data/kind.h"}, path
