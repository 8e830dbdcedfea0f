"""Whitening the designs that belong to single fits of a batch, where they are ill-conditioned."""

import functools
from typing import Any

import numpy as np

from .._data.design import Design, ill_conditioned, whitening
from .._likelihood.problem import joint_transform
from .._threads import for_each
from .packing import Pack, Source


class OwnDesigns:
    """`ill` marks those of the sorted `fits` that need it. If any do, `transform` holds theirs."""

    def __init__(self, source: Source, fits: np.ndarray, pack_rows: int) -> None:
        self._source, self._pack_rows, self._layout = source, pack_rows, source.problem.layout
        terms = enumerate(self._layout.terms)
        own = [at for at, term in terms if term.width > 1 and not source.common.designs[str(at)]]
        loose = {term: source.problem.loose_columns(term) for term in own}
        self.ill = np.zeros(len(fits), bool)
        for term in own:
            self.ill |= ill_conditioned(self._grams(fits, term, np.eye(len(loose[term]))), loose[term])
        self._fits = fits[self.ill]
        self._found = {
            term: whitening(functools.partial(self._grams, self._fits, term), loose[term])
            for term in (own if self.ill.any() else ())
        }
        by_term = [self._found[at][0] if at in self._found else None for at in range(len(self._layout.terms))]
        self.transform: Any = joint_transform(self._layout, by_term)

    def whitened(self, fits: np.ndarray, pack: Pack) -> Pack:
        places, designs = _tile_fits(np.searchsorted(self._fits, fits), pack), dict(pack.arrays.designs)
        for term, (transform, null) in self._found.items():
            designs[str(term)] = self._dense(pack, term) @ (transform[places] * ~null[places, None])
        return pack._replace(arrays=pack.arrays._replace(designs=designs))

    def coordinates(self, points: np.ndarray) -> np.ndarray:
        """(free, fits) points on the whitened designs."""
        return np.linalg.solve(self.transform, self._layout.expand(points.T)[..., None])[:, self._layout.free, 0].T

    def _dense(self, pack: Pack, term: int) -> np.ndarray:
        matrix = np.asarray(pack.arrays.designs[str(term)])
        return Design(matrix, matrix.shape[-1] < self._layout.terms[term].width).dense()

    def _grams(self, fits: np.ndarray, term: int, transform: np.ndarray) -> np.ndarray:
        grams = np.zeros((len(fits), transform.shape[-1], transform.shape[-1]))

        def task(planned: Any, _: int) -> None:
            pack = self._source.pack(fits[planned[0]], planned[1])
            places, dense = _tile_fits(planned[0], pack), self._dense(pack, term)
            tiles, rows, _ = dense.shape
            lengths = rows * (np.arange(tiles) < len(planned[0])) if pack.lengths is None else pack.lengths
            used = (np.arange(rows) < lengths[:, None]) & np.isfinite(dense).all(axis=2)
            dense = np.where(used[..., None], dense, 0.0) @ (transform if transform.ndim == 2 else transform[places])
            np.add.at(grams, places, dense.mT @ dense)

        for_each(task, self._source.plan(fits, self._pack_rows, False))
        return grams


def _tile_fits(places: np.ndarray, pack: Pack) -> np.ndarray:
    """For each tile, the entry of `places` that belongs to its fit."""
    tiles = max(len(each) for each in pack.arrays.designs.values() if each.ndim == 3)
    return places.take(np.arange(tiles) if pack.owner is None else pack.owner, mode="clip")
