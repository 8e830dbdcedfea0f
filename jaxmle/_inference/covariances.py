"""Covariances as roots. If `root` gives the observed one as RRᵀ, each other kind is RFFᵀRᵀ for some F."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._wording import choices

KINDS = ("observed", "expected", "opg", "sandwich", "hac", "penalized")

Scores = Callable[[np.ndarray], np.ndarray]  # some rows -> their weighted scores, rows by coordinates


class Errors(NamedTuple):
    """The arguments that choose a covariance."""

    kind: str | None = None
    cluster: Any = None
    lags: int | None = None

    def checked(self, surveyed: bool) -> "Errors":
        """With the default kind filled in."""
        kind = self.kind
        if not (kind is None or (isinstance(kind, str) and kind in KINDS)):
            hint = " For clustered errors, pass `cluster=`." if "clus" in str(kind) else ""
            raise ValueError(f"There is no covariance {kind!r}. {choices(kind, KINDS, 'kinds')}{hint}")
        if self.cluster is not None and kind not in (None, "sandwich"):
            raise ValueError(f"`cluster` gives sandwich errors, so it does not go with {kind!r}.")
        if self.lags is not None and kind != "hac":
            raise ValueError('`lags` goes with cov="hac".')
        if self.lags is not None and not (isinstance(self.lags, int | np.integer) and self.lags >= 0):
            raise ValueError(f"`lags` must be a whole number, 0 or more, not {self.lags!r}.")
        if surveyed and kind not in (None, "sandwich", "hac"):
            raise ValueError(f"With sampling weights only the sandwich covariance is valid, not {kind!r}.")
        return self._replace(kind=kind or ("sandwich" if surveyed or self.cluster is not None else "observed"))


def sandwich_root(root: np.ndarray, products: np.ndarray) -> np.ndarray:
    """F for V·products·V. Two-way clustering can leave negative eigenvalues, which count as 0."""
    values, vectors = np.linalg.eigh(np.nan_to_num(root.mT @ products @ root))
    known = np.isfinite(products).all(axis=(-2, -1), keepdims=True)
    return np.where(known, vectors * np.sqrt(np.maximum(values, 0))[..., None, :], np.nan)


def shown_by_clusters(mixing: np.ndarray, clusters: int, by_rows: Callable[[], Any]) -> np.ndarray | None:
    """The directions in which the clusters' sums vary, as columns; None unless some others belong to one cluster.

    The scores of a cluster's own coefficient sum to zero within it, so the sandwich leaves out its noise.
    `by_rows` gives F without clusters, which tells that from scores that are merely small.
    """
    spread = np.linalg.norm(mixing, axis=0)
    varies = spread > 1e-5 * max(spread.max(), 1)
    if varies.all() or varies.sum() >= clusters - 1:  # so few clusters cannot vary in more
        return None
    shown, plain = mixing[:, varies] / spread[varies], by_rows()
    return shown if np.linalg.norm(spread[~varies]) < 1e-4 * np.linalg.norm(plain - shown @ (shown.T @ plain)) else None


def mixed(observed: np.ndarray, mixing: np.ndarray | None, shown: np.ndarray | None) -> np.ndarray:
    """Rows of an `observed` root times F; NaN for one that has most of its variance outside the `shown` directions."""
    root = observed if mixing is None else observed @ mixing
    if shown is not None:
        root[2 * ((observed @ shown) ** 2).sum(axis=-1) < (observed**2).sum(axis=-1)] = np.nan
    return root


def inverse_root(root: np.ndarray, information: np.ndarray) -> np.ndarray:
    """F for the inverse of another `information`; NaN unless that is positive definite."""
    unused = np.asarray(~root.any(axis=-2))
    values, vectors = np.linalg.eigh(
        np.nan_to_num(root.mT @ information @ root) + np.eye(unused.shape[-1]) * unused[..., None]
    )
    return vectors / np.sqrt(np.where(values > 1e-12 * values[..., -1:], values, np.nan))[..., None, :] @ vectors.mT


def cluster_sums(scores: Scores, codes: np.ndarray, step: int) -> Any:
    """The sum of the scores in each cluster, some clusters at a time."""
    order, open_sum = np.argsort(codes, kind="stable"), 0.0
    codes = np.append(codes[order].astype(np.intp), -1)
    for start in range(0, len(order), step):
        end = min(start + step, len(order))
        firsts = np.flatnonzero(np.diff(codes[start:end], prepend=-1))
        sums = np.add.reduceat(scores(order[start:end]), firsts, axis=0)
        sums[0] += open_sum
        sums, open_sum = (sums[:-1], sums[-1]) if codes[end] == codes[end - 1] else (sums, 0.0)
        yield sums


def clustered_products(scores: Scores, ways: Sequence[np.ndarray], step: int) -> np.ndarray:
    """G/(G-1) Σ c cᵀ. With two ways, the sum of theirs less that of their intersections."""

    def products(codes: np.ndarray) -> Any:
        groups = int(codes.max()) + 1
        return groups / (groups - 1) * sum(each.T @ each for each in cluster_sums(scores, codes, step))

    found = sum(map(products, ways))
    if len(ways) == 2:
        found = found - products(pd.factorize(ways[0].astype(np.int64) * (int(ways[1].max()) + 1) + ways[1])[0])
    return np.asarray(found)


def default_lags(count: int) -> int:
    """Newey and West's rule."""
    return int(4 * (count / 100) ** (2 / 9))


def autocorrelated_products(scores: Scores, count: int, lags: int, step: int) -> np.ndarray:
    """With Bartlett's weights. They are a box convolved with itself, so moving sums give all lags at once."""
    total, step = 0.0, max(step, lags)
    for start in range(0, count + lags, step):
        ends, first = np.arange(start, min(start + step, count + lags)) + 1, max(start - lags, 0)
        running = np.pad(scores(np.arange(first, min(ends[-1], count))).cumsum(axis=0), ((1, 0), (0, 0)))
        moving = running[np.minimum(ends, count) - first] - running[np.maximum(ends - lags - 1, 0) - first]
        total = total + moving.T @ moving
    return np.asarray(total) / (lags + 1)
