"""Compiles the op library. It needs a C++17 compiler and nothing else, not even TensorFlow."""

import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

FLAGS = [
    "-std=c++17",
    "-O3",
    "-fPIC",
    "-pthread",
    "-fvisibility=hidden",
    "-Wall",
    "-Wextra",
    "-Iops",
    # Fused multiply-adds would make a model depend on the processor that trained it.
    "-ffp-contract=off",
    # These let loops vectorise without changing any result.
    "-fno-trapping-math",
    "-fno-math-errno",
    # GCC 12 can take an address that it has itself rewritten for null, and drop the whole call.
    "-fno-delete-null-pointer-checks",
]


def run_compiler(*arguments: str) -> None:
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    extra = shlex.split(os.environ.get("CXXFLAGS", ""))
    try:
        subprocess.run([*compiler, *FLAGS, *extra, *arguments], check=True)
    except FileNotFoundError:
        sys.exit(f"tf_boosted needs a C++17 compiler, but {compiler[0]!r} was not found. Set CXX.")


class BuildOps(build_ext):
    """Builds a plain shared library, which is tied to no version of Python."""

    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def build_extension(self, ext: Extension) -> None:
        temp, library = Path(self.build_temp), Path(self.get_ext_fullpath(ext.name))
        temp.mkdir(parents=True, exist_ok=True)
        library.parent.mkdir(parents=True, exist_ok=True)

        def compile_source(source: str) -> str:
            target = str(temp / (source.replace(os.sep, "_") + ".o"))
            run_compiler("-c", source, "-o", target)
            return target

        with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
            objects = list(pool.map(compile_source, ext.sources))
        extra = shlex.split(os.environ.get("LDFLAGS", ""))
        run_compiler("-shared", *objects, *self.link_flags(temp), *extra, "-o", str(library))

    def link_flags(self, temp: Path) -> list[str]:
        if sys.platform == "darwin":
            return ["-undefined", "dynamic_lookup"]
        # Linking to an empty library of TensorFlow's name records the dependency, but none of one
        # release's symbol versions. At run time the name finds the library that is already loaded.
        name = "libtensorflow_framework.so.2"
        stub = str(temp / name)
        run_compiler("-shared", "-x", "c++", os.devnull, f"-Wl,-soname,{name}", "-o", stub)
        return ["-Wl,--no-as-needed", stub, "-Wl,--as-needed"]


class AnyPythonWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[
        Extension("tf_boosted.ops._tfbt_ops", sorted(str(p) for p in Path("ops").rglob("*.cc")))
    ],
    cmdclass={"build_ext": BuildOps, "bdist_wheel": AnyPythonWheel},
)
