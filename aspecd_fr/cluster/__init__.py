"""Running on Ray: `enroll --ray`, and a stage for a pipeline of your own."""

from aspecd_fr.cluster.stage import ProtectPhotos

__all__ = ["ProtectPhotos"]
