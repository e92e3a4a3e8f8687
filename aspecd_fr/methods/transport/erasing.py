"""Adding an attribute to fitted modules, from far fewer people than fitting anew would take."""

from dataclasses import replace

import numpy as np

from aspecd_fr.batching import chunks
from aspecd_fr.methods.contract import LabelledTemplates
from aspecd_fr.methods.transport.codes import Erasure
from aspecd_fr.methods.transport.steps import Core
from aspecd_fr.numeric.people import sum_by


def with_erasures(core: Core, faces: LabelledTemplates) -> Core:
    """For each labelled attribute, the directions between its classes' means.

    Only means are learned, and they are dropped rather than matched: so little of the people is in
    the result, and that little is what their templates no longer have.
    """
    erasures = []
    for attribute in faces.labels:
        templates, classes = faces.labelled(attribute)
        identity = np.vstack([core(templates[rows]).identity for rows in chunks(len(templates))])
        means = sum_by(identity, classes) / np.bincount(classes)[:, None]
        directions = np.linalg.qr((means[1:] - means[0]).T)[0].T
        erasures.append(Erasure(attribute, directions @ core.output))
    return replace(core, erasures=(*core.erasures, *erasures))
