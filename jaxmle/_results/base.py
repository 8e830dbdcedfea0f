"""What results have in common."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from .._inference.intervals import COLUMNS, wald_table
from .._likelihood.layout import Layout
from .._threads import numerics, serial_blas
from .._wording import choices, listing


class Frozen:
    """Results cannot be changed, so their numbers always belong together."""

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"A {type(self).__name__} cannot be changed.")
        super().__setattr__(name, value)

    def __deepcopy__(self, _: Any) -> Any:
        return self


def read_only(array: Any) -> np.ndarray:
    array = np.asarray(array).view()
    array.flags.writeable = False
    return array


@contextmanager
def computing() -> Iterator[None]:
    """For methods that read the rows again."""
    with numerics(), serial_blas():
        yield


def generator(seed: Any) -> np.random.Generator:
    if not (isinstance(seed, int | np.integer) and seed >= 0):
        raise ValueError(f"`seed` must be a whole number, 0 or more, not {seed!r}.")
    return np.random.default_rng(seed)


def chosen_entries(layout: Layout, names: str | Sequence[str] | None) -> list[int]:
    """The free entries that flat names, parameters (`beta`) or terms (`p:race`, or just `race`) stand for."""
    free = dict(zip(layout.names, layout.free_entries.tolist(), strict=True))
    if names is None:
        return list(free.values())
    if (
        isinstance(exact := [names] if isinstance(names, str) else names, list | tuple)
        and exact
        and all(isinstance(name, str) and name in free for name in exact)
    ):
        return [free[name] for name in dict.fromkeys(exact)]
    spellings = {}
    for flat in free:
        bare = re.sub(r"\[[^\]]*\]", "", flat)
        spellings[flat] = [flat], [bare, bare.partition(":")[0]], [flat.partition(":")[2], bare.partition(":")[2]]
    chosen = []
    for name in [names] if isinstance(names, str) or not np.iterable(names) else names:
        matches = ([flat for flat, own in spellings.items() if name in own[rank]] for rank in range(3))
        found = next(filter(None, matches), []) if isinstance(name, str) and name else []
        if not found:
            problem = "is fixed" if name in [*layout.entry_names, *layout.trees] else "is not among the estimates"
            raise ValueError(f"{listing([name])} {problem}. " + choices(name, free, "estimates"))
        if len({re.split(r"[:\[]", flat)[0] for flat in found}) > 1:
            raise ValueError(f"{listing([name])} could mean {listing(found)}. Put the parameter and a colon before it.")
        chosen += [free[flat] for flat in found]
    if not chosen:
        raise ValueError("No estimate is named.")
    return list(dict.fromkeys(chosen))


def wald_frame(
    values: np.ndarray, errors: np.ndarray, index: pd.Index, level: float, bounds: Any = None
) -> pd.DataFrame:
    bounds = np.tile([[-np.inf], [np.inf]], len(values)) if bounds is None else bounds
    return pd.DataFrame(wald_table(values, errors, bounds, level), index, pd.Index(COLUMNS))
