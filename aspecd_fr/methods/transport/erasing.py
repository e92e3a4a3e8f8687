"""Adding an attribute to fitted modules, from far fewer people than fitting anew would take."""

from dataclasses import replace

import numpy as np

from aspecd_fr.methods.contract import LabelledTemplates
from aspecd_fr.methods.transport.module import TransportModule
from aspecd_fr.methods.transport.steps import Core, Erasure
from aspecd_fr.numeric.people import sum_by


def with_erasures(base: TransportModule, faces: LabelledTemplates) -> Core:
    """For each labelled attribute, the directions between its classes' means.

    Only means are learned, and they are dropped rather than matched: so little of the people is in
    the result, and that little is what their templates no longer have.
    """
    erasures = []
    for attribute in faces.labels:
        templates, classes = faces.labelled(attribute)
        carried = base(templates) @ base.core.output.T
        means = sum_by(carried, classes) / np.bincount(classes)[:, None]
        directions = np.linalg.qr((means[1:] - means[0]).T)[0].T
        erasures.append(Erasure(attribute, directions @ base.core.output))
    return replace(base.core, erasures=(*base.core.erasures, *erasures))
