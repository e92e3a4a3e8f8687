"""A third party's method: project out the directions between the classes' means."""

import numpy as np


class Projection:
    def __init__(self, directions):
        self.directions = directions

    def __call__(self, templates):
        return templates - templates @ self.directions @ self.directions.T

    def arrays(self):
        return {"directions": self.directions}


class Centring:
    def fit(self, faces, suppress, options):
        gaps = []
        for attribute in suppress:
            templates, classes = faces.labelled(attribute)
            means = [templates[classes == c].mean(axis=0) for c in np.unique(classes)]
            gaps += [mean - means[0] for mean in means[1:]]
        return Projection(np.linalg.qr(np.array(gaps).T)[0])

    def load(self, arrays):
        return Projection(arrays["directions"])
