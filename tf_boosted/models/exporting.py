"""The part of a tree model that writes itself out for serving."""

from __future__ import annotations

from tf_boosted.models.inspecting import TreeInspectionModel


class TreeExportModel(TreeInspectionModel):
    pass
