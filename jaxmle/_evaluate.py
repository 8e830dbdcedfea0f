"""`Likelihood`: the log-likelihood and its derivatives at any parameters, with no fitting."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

from ._data.roles import DataOptions
from ._data.traced import is_traced
from ._execution.host import sums_of
from ._execution.traced import inputs_of, laid_out, skeleton_of, total_sums
from ._inference.reported_scale import score_and_information
from ._likelihood.joint import Joint, JointProblem
from ._likelihood.kernel import Order
from ._likelihood.parameters import Part, checked_value
from ._model import Model
from ._setup import set_up
from ._threads import numerics, require_float64, serial_blas
from ._wording import listing, unknown


class Likelihood:
    """A model bound to data. It takes the arguments of `fit` that define the likelihood.

    Its methods take a dict like `Fit.params`, or values by flat name, and return NumPy. They also work
    under `jax.jit`, `vmap` and `grad`, if float64 is on where those are applied.
    """

    def __init__(
        self,
        model: Any,
        data: Any = None,
        predictors: Any = None,
        *,
        params: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
        intercept: bool = True,
        response: Any = None,
        columns: Mapping[str, Any] | None = None,
        freq_weights: Any = None,
        sampling_weights: Any = None,
        offset: Any = None,
        missing: str = "raise",
    ) -> None:
        options = DataOptions(predictors, intercept, response, columns, freq_weights, sampling_weights, offset, missing)
        with numerics():
            self._problem = set_up(model, data, options, params, fixed)
        self._layout = self._problem.layout

    @property
    def names(self) -> list[str]:
        """The flat names of the free parameters: the order of `score` and `information`."""
        return self._layout.names

    def loglik(self, params: Mapping[str, Any]) -> Any:
        return self._at(params, "value")[0]

    def score(self, params: Mapping[str, Any]) -> Any:
        """The gradient of the log-likelihood."""
        return self._at(params, "score")[1]

    def information(self, params: Mapping[str, Any]) -> Any:
        """Minus the Hessian of the log-likelihood."""
        return self._at(params, "hessian")[2]

    @functools.cached_property
    def _sums(self) -> Any:
        return sums_of(self._problem)

    def _at(self, params: Mapping[str, Any], order: Order) -> Sequence[Any]:
        if not hasattr(params, "keys"):
            raise ValueError(
                f"The parameters must be a dict, like `Fit.params` or with the keys {listing(self.names)}."
            )
        params = dict(params)
        traced = is_traced(params)
        require_float64(jax.enable_x64.value or not traced)
        if traced and not self._problem.holds_rows:
            raise ValueError("JAX cannot trace a likelihood whose rows are on Dask.")
        if order == "hessian":
            self._layout.require_dense("The information")
        problem, layout = self._problem, self._layout
        with numerics(), serial_blas():
            values = self._values(params, traced)
            point = layout.expand(layout.point(values.get, xp=jnp if traced else np)[layout.free])
            if traced:
                skeleton, inputs = skeleton_of(problem), jax.tree.map(jnp.asarray, inputs_of(problem))
                sums = total_sums(skeleton, laid_out(skeleton, inputs), order, point[layout.free])
            else:
                sums = self._sums(point[layout.free], order)
                if np.isfinite(sums[0]) and not np.isfinite(sums[-1]).all():
                    sums = sums_of(problem.replace(kernel=problem.kernel.variant(forward=True)))(
                        point[layout.free], order
                    )
            if order == "value":
                return sums
            return [sums[0], *score_and_information(layout, point, *sums[1:])]

    def _values(self, params: dict[str, Any], traced: bool) -> dict[Part, Any]:
        layout, xp = self._layout, jnp if traced else np
        for name in params:
            if name not in layout.trees and name not in layout.entry_names:
                raise unknown("parameter", name, layout.trees)
        values = {}
        for name, tree in layout.trees.items():
            parts = [part for part in layout.parts if part.parameter == name]
            given = tree.arrays(params[name]) if name in params else [_from_entries(each, params, xp) for each in parts]
            for part, value in zip(parts, given, strict=True):
                value = xp.asarray(value, float) if traced else checked_value(part, value, "The value of", edges=True)
                if value.shape != part.shape:
                    raise ValueError(f"`{part.name}` needs a value for each of {listing(part.names())}.")
                if name in params and any(each != name and each in params for each in part.names()):
                    entries = dict(zip(part.names(), xp.ravel(value), strict=True))
                    value = _from_entries(part, entries | {key: params[key] for key in params if key != name}, xp)
                    value = value if traced else checked_value(part, value, "The value of", edges=True)
                if (
                    not traced
                    and part.pinned is not None
                    and (np.abs(value - part.pinned) > 1e-12 * np.abs(value)).any()
                ):
                    raise ValueError(
                        f"`{part.name}` was fixed at other values. Leave it out, or make a new Likelihood."
                    )
                values[part] = value
        return values


def joint(parts: Mapping[Any, Any]) -> Joint:
    """The sum of several log-likelihoods, which share every estimate that has the same flat name.

    Args:
        parts: {label: a `Likelihood`, or a function of the params dict such as a constraint}. What a `Likelihood`
            holds fixed is fixed in that part alone. Parameters that only functions read go in `fit`'s `params`.
    """
    if not (isinstance(parts, Mapping) and parts):
        raise ValueError('`joint` takes a dict, such as {"signal": jaxmle.Likelihood(...), "constraint": function}.')
    for label, part in parts.items():
        if isinstance(part, Model) or not (callable(part) or isinstance(part, Likelihood)):
            raise ValueError(f"{listing([label])} must be a Likelihood or a function of the params dict, not {part!r}.")
        if isinstance(part, Likelihood) and not part._problem.holds_rows:
            raise ValueError(f"{listing([label])} is on Dask, where a joint likelihood is not available.")
        if isinstance(part, Likelihood) and isinstance(part._problem, JointProblem):
            raise ValueError(f"{listing([label])} is a joint likelihood itself. Put its parts in this dict instead.")
    return Joint({label: part._problem if isinstance(part, Likelihood) else part for label, part in parts.items()})


def _from_entries(part: Part, params: Mapping[str, Any], xp: Any) -> Any:
    pinned = np.full(part.shape, np.nan) if part.pinned is None else part.pinned
    known = {name: value for name, value in zip(part.names(), np.ravel(pinned), strict=True) if not np.isnan(value)}
    known |= params
    if absent := [name for name in part.names() if name not in known]:
        raise ValueError(f"No value is given for {listing(absent)}. Pass a dict like `Fit.params`.")
    return xp.reshape(xp.asarray([known[name] for name in part.names()]), part.shape)
