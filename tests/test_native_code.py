"""Checks that need the C++ compiler."""

import os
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
