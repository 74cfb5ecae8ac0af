"""The folder in which `fit` keeps its bins, in place of memory."""

import contextlib
import dataclasses
import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from tf_boosted._native.booster import BLANK_BIN_FILE, BinnedDataset
from tf_boosted._native.library import StaleFileError
from tf_boosted.data.stored import writing_to
from tf_boosted.distribute.team import Team

Keeping = Callable[[Callable[[int], BinnedDataset]], BinnedDataset]


@dataclasses.dataclass(frozen=True)
class BinCache:
    """Without a `suffix` its files have no names, and last only as long as their data sets."""

    folder: str
    suffix: str | None

    @classmethod
    def at(cls, folder: Any, team: Team) -> "BinCache":
        """Fails now, and not after all the data has been read, if nothing can be written."""
        if not isinstance(folder, (str, os.PathLike)):
            raise TypeError(f"cache must be the path of a folder; received {folder!r}.")
        if "://" in (folder := os.fspath(folder)) or not folder:
            raise ValueError(f"cache must be a folder on a local disk; received {folder!r}.")
        with writing_to(folder):
            os.makedirs(folder, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        return cls(
            os.path.abspath(folder), f"-{team.rank}-of-{team.size}" * (team.size > 1) + ".bins"
        )

    def unnamed(self) -> "BinCache":
        return BinCache(self.folder, None)

    def keeping(self, name: str) -> Keeping:
        return functools.partial(self._dataset, name)

    def _dataset(self, name: str, make: Callable[[int], BinnedDataset]) -> BinnedDataset:
        """`make` is given a descriptor: that of a file to reuse if it can, or of a blank one."""

        def written(file: BinaryIO) -> BinnedDataset:
            file.write(BLANK_BIN_FILE)
            return make(file.fileno())

        with writing_to(self.folder):
            if self.suffix is None:
                with tempfile.TemporaryFile(dir=self.folder, buffering=0) as file:
                    return written(file)
            path = Path(self.folder, name + self.suffix)
            with contextlib.suppress(FileNotFoundError, StaleFileError), path.open("rb") as found:
                if os.fstat(found.fileno()).st_size > len(BLANK_BIN_FILE):
                    return make(found.fileno())
            # Never in place, as another fit may be reading it. Only a killed one leaves a draft.
            draft = path.with_suffix(".partial")
            for old in (path, draft):
                old.unlink(missing_ok=True)
            try:
                with draft.open("x+b", buffering=0) as file:
                    data = written(file)
                with contextlib.suppress(FileNotFoundError):  # Another fit has taken the name.
                    draft.replace(path)
                return data
            finally:
                draft.unlink(missing_ok=True)
