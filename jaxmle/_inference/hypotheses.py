"""Chi-squared tests, and p-values adjusted for many of them."""

from typing import Any, NamedTuple

import numpy as np
import scipy.special


class ChiSquared(NamedTuple):
    """The result of a test. `note` says where the p-value is not that of a plain chi-squared distribution."""

    statistic: float
    df: int
    p_value: float
    note: str = ""


IRREGULAR = -1  # in place of the number of tested parameters that are on a boundary

_NOTES = {
    0: "",
    1: "The null is on the boundary of one parameter, so the p-value is the mean of those for df and df - 1.",
    IRREGULAR: (
        "Under the null several parameters are on a boundary or undetermined, as with the number of a mixture's "
        "components, so no chi-squared distribution applies. Fit both models to draws from the smaller fit's "
        "`simulate`, and compare the statistic with theirs."
    ),
}


def p_values(statistic: Any, df: Any, boundary: int = 0) -> Any:
    plain = scipy.special.chdtrc(df, statistic)
    if boundary != 1:
        return plain * (np.nan if boundary else 1)
    fewer = np.where(np.asarray(df) > 1, scipy.special.chdtrc(np.maximum(df - 1, 1), statistic), statistic < 1e-6)
    return np.where(statistic < 1e-6, 1.0, (plain + fewer) / 2)


def chi_squared(statistic: float, df: int, boundary: int = 0) -> ChiSquared:
    return ChiSquared(float(statistic), int(df), float(p_values(statistic, df, boundary)), _NOTES[boundary])


def _independent(spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """W such that W·spread has orthonormal rows, and the combinations of the rows that are zero."""
    length = np.linalg.norm(spread, axis=1)
    length = np.where(length > 0, length, 1.0)
    left, singular, _ = np.linalg.svd(spread / length[:, None], full_matrices=len(spread) > spread.shape[1])
    rank = int((singular > 1e-11).sum())
    return (left[:, :rank] / singular[:rank]).T / length, left[:, rank:].T / length


def wald(distances: np.ndarray, observed: np.ndarray, mixing: np.ndarray | None) -> ChiSquared:
    """`observed` is the root of the distances' observed covariance. Restrictions that repeat others count once."""
    whitening, repeats = _independent(observed)
    if not len(whitening) or (np.abs(repeats @ distances) > 1e-6 * (1 + np.abs(whitening @ distances).sum())).any():
        raise ValueError("The restrictions contradict each other, or do not depend on any free parameter.")
    distances = whitening @ distances
    if mixing is not None:
        left, singular, _ = np.linalg.svd(whitening @ observed @ mixing, full_matrices=False)
        if not singular[-1] > 1e-6 * singular[0]:
            raise ValueError(
                f"This covariance cannot test {len(distances)} restrictions: there are too few clusters or rows."
            )
        distances = distances @ left / singular
    return chi_squared(float(distances @ distances), len(distances))


def adjusted(p_values: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's, along axis 0, among those that are not NaN."""
    from scipy.stats import false_discovery_control

    found = np.full(p_values.shape, np.nan)
    for own, result in zip(p_values.reshape(len(found), -1).T, found.reshape(len(found), -1).T, strict=True):
        if (known := ~np.isnan(own)).any():
            result[known] = false_discovery_control(own[known])
    return found
