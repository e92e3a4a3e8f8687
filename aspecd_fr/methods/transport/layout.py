"""Giving each part of a protected template directions of its own."""

import numpy as np

from aspecd_fr.methods.transport.module import TransportModule
from aspecd_fr.numeric.gaussians import principal_axes
from aspecd_fr.templates import Array, Matrix

UNUSED = 8
_OFFSET = 0.03


class Layout:
    """The directions that are taken so far. Each call takes more, as orthonormal rows."""

    def __init__(self, templates: Matrix) -> None:
        """`templates` are a sample of raw ones."""
        self._sample, self._taken = templates, np.empty((0, templates.shape[1]))

    def clear_of_taken(self, rows: Array) -> Array:
        return np.asarray(rows - rows @ self._taken.T @ self._taken)

    def nearest(self, rows: Array) -> Array:
        """The free directions that are closest to these, one for one."""
        left, _, right = np.linalg.svd(self.clear_of_taken(rows), full_matrices=False)
        self._taken = np.vstack([self._taken, left @ right])
        return np.asarray(left @ right)

    def loudest(self, count: int, rows: Array | None = None) -> Array:
        """The free directions that raw templates, or these rows, use most."""
        outside = self.clear_of_taken(self._sample if rows is None else rows)
        # The second term keeps taken directions last, even behind free ones that no row uses.
        moments = outside.T @ outside + self.clear_of_taken(np.eye(outside.shape[1]))
        return self.nearest(principal_axes(moments)[1][:, :count].T)

    def following(self, previous: TransportModule, identity: Matrix) -> tuple[Array, Array, Array]:
        """Directions for the sample's `identity` part that bring it closest to earlier modules'.

        So a store whose modules were not saved can still be searched. The two must not pass for
        one another, so there are also an offset where the earlier modules write nothing, and
        directions to leave unused where they write something.
        """
        theirs = previous(self._sample)
        # The second term gives a place to values beyond the length of the earlier identity part.
        output = self.nearest(identity.T @ (theirs + 0.001 * self._sample))
        offset = _OFFSET * self.nearest(previous.core.unused.sum(axis=0, keepdims=True))[0]
        return output, offset, self.loudest(UNUSED // 2, theirs)
