"""Puts a file or a SavedModel in place only once it is whole."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator

import tensorflow as tf

_GRAPH = "saved_model.pb"
_PARTS = {_GRAPH, "assets", "assets.extra", "debug", "fingerprint.pb", "variables"}


def write(path: str, content: bytes) -> None:
    tf.io.gfile.makedirs(os.path.dirname(path))
    with tf.io.gfile.GFile(path, "wb") as file:
        file.write(content)


def _place_folder(draft: str, path: str) -> None:
    """Whatever else the user keeps in the folder stays there."""
    found = set(os.listdir(path))
    if _GRAPH not in found:
        made = sorted(os.listdir(draft), key=lambda name: name == _GRAPH)
        if taken := sorted(found & set(made)):
            raise FileExistsError(f"{path} is no SavedModel, but holds {taken}. Use another path.")
        for name in made:
            os.rename(os.path.join(draft, name), os.path.join(path, name))
        return
    # Outside the draft's folder, which is deleted whatever happens.
    earlier = f"{os.path.dirname(draft)}-earlier"
    shutil.copymode(path, draft)
    try:
        os.rename(path, earlier)
        os.rename(draft, path)
    finally:
        if not os.path.exists(path):
            os.rename(earlier, path)
    for name in found - _PARTS:
        os.rename(os.path.join(earlier, name), os.path.join(path, name))
    shutil.rmtree(earlier)


@contextlib.contextmanager
def replacing(path: str, is_folder: bool = False, suffix: str = "") -> Iterator[str]:
    """A path to write to. A URL is written in place, as object stores cannot rename."""
    if "://" in path:
        yield path
        return
    path = os.path.realpath(path)
    if os.path.exists(path) and os.path.isdir(path) != is_folder:
        found, needed = ("file", "folder") if is_folder else ("folder", "file")
        raise FileExistsError(f"{path} is a {found}, but this format is a {needed}.")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with tempfile.TemporaryDirectory(dir=os.path.dirname(path), prefix=".writing-") as folder:
        draft = os.path.join(folder, f"draft{suffix}")
        yield draft
        if os.path.isdir(path):
            _place_folder(draft, path)
            return
        if os.path.exists(path):
            shutil.copymode(path, draft)
        os.replace(draft, path)
