"""A stage that protects photos, for a pipeline of your own on a cluster."""

import sys
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from aspecd_fr.faces.engine import Job, load_engine_of
from aspecd_fr.files import StrPath
from aspecd_fr.gallery.consent import asked_profile
from aspecd_fr.protection.module_set import ModuleSet
from aspecd_fr.protection.protector import Protector, protect_rows


class ProtectPhotos:
    """For Ray's `Dataset.map_batches`, or any pipeline that passes dictionaries of columns.

    It reads the column `photo` (paths or bytes) and, if they are there, `suppress` and `face`.
    It adds `template`, protected on its own, and `reason`, which is empty unless the template is
    all zeros because the photo was skipped.
    """

    def __init__(
        self,
        modules: StrPath | None = None,
        pack: StrPath | None = None,
        device: str = "auto",
        key: StrPath | None = None,
    ) -> None:
        self._source, self._pack, self._device, self._key = modules, pack, device, key

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        count, modules = len(batch["photo"]), self._modules
        asked, faces = (batch.get(name, [""] * count) for name in ("suppress", "face"))
        profiles = [asked_profile(modules, _cell(suppress)) for suppress in asked]
        chosen = [None if _cell(face) is None else int(float(face)) for face in faces]
        engine = load_engine_of(modules.recogniser, self._pack, self.device, "the modules are")
        analyses = list(engine.analyse(map(Job, batch["photo"], chosen), workers=1))
        templates = np.zeros((count, modules.length), np.float32)
        for row, (analysis, profile) in enumerate(zip(analyses, profiles, strict=True)):
            if analysis.faces:
                templates[row] = protect_rows(modules, analysis.faces[0].template[None], profile)
        reasons = np.array([analysis.reason or "" for analysis in analyses], object)
        return {**batch, "template": templates, "reason": reasons}

    @property
    def device(self) -> str:
        """Ray does not hide GPUs from an actor that asks for none, so all would use the first."""
        ray = sys.modules.get("ray")
        in_actor = ray and ray.is_initialized() and ray.get_runtime_context().get_actor_id()
        without_gpu = ray and in_actor and not ray.get_gpu_ids()
        return "cpu" if self._device == "auto" and without_gpu else self._device

    @cached_property
    def _modules(self) -> ModuleSet:
        return Protector(modules=self._source, pack=self._pack, key=self._key).modules


def _cell(value: Any) -> Any:
    """None for a blank cell, which readers of tables give as None, as NaN or as empty text."""
    is_nan = isinstance(value, float | np.floating) and np.isnan(value)
    return None if is_nan or (isinstance(value, str) and not value.strip()) else value
