"""A user's function of the params dict, as a function of a point."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._wording import unknown
from .compiling import in_blocks, remembered
from .fingerprints import fingerprint
from .layout import Layout
from .program import Program, trace

_FEW = 200  # coordinates. Forward mode costs a pass for each, but lets no NaN in from an unused branch.


class _Params(dict):
    """Like `Fit.params`, but flat names can be looked up too."""

    by_flat_name: Mapping[str, Callable[[], Any]]

    def replaced(self, values: Mapping[str, Any]) -> "_Params":
        params = _Params({name: values.get(name, each) for name, each in self.items()})
        params.by_flat_name = {**self.by_flat_name, **{name: lambda own=own: own for name, own in values.items()}}
        return params

    def __missing__(self, name: Any) -> Any:
        if name not in self.by_flat_name:
            known = dict.fromkeys([*self, *self.by_flat_name])
            raise unknown("parameter", name, known)
        return self.by_flat_name[name]()


jax.tree_util.register_pytree_node(
    _Params,
    lambda params: (list(params.values()), tuple(params)),
    lambda keys, values: dict(zip(keys, values, strict=True)),  # pyright: ignore[reportArgumentType]
)


@dataclass(frozen=True, eq=False)
class PointFunction:
    """`program` takes a whole point in the user's units, then the `constants`, and gives a value for each name."""

    program: Program
    constants: Sequence[Any]
    names: Sequence[str]
    source: Any = None  # the function itself

    @staticmethod
    def of(function: Callable[..., Any], layout: Layout, role: str = "function") -> "PointFunction":
        """`function` returns a number, an array, or a dict of those."""
        if not callable(function):
            raise ValueError(f"The {role} must be a function of the params dict, not {function!r}.")
        name, names = getattr(function, "__name__", "<").replace("<lambda>", "<"), []
        name = role if name == "<" else name

        def of_point(point: Any) -> Any:
            entries = layout.report(point[None])[0][0]
            params = _Params(layout.by_parameter(entries, lambda value: value))
            params.by_flat_name = {
                each: functools.partial(entries.__getitem__, at) for at, each in enumerate(layout.entry_names)
            }
            found = function(params)
            found = found if isinstance(found, Mapping) else {name: found}
            if not found or any(each is None for each in found.values()):
                raise ValueError(f"`{name}` must return a number, an array or a dict of those.")
            arrays = {key: jnp.asarray(each, float) for key, each in found.items()}
            for key, each in arrays.items():
                names.extend(f"{key}[{','.join(map(str, at))}]" if at else str(key) for at in np.ndindex(each.shape))
            return jnp.concatenate([each.ravel() for each in arrays.values()])

        return PointFunction(
            *trace(of_point, [jax.ShapeDtypeStruct((layout.size,), float)], name, "the params dict"), names, function
        )

    @functools.cached_property
    def key(self) -> Any:
        return fingerprint(self.program)

    def derivatives(self, point: Any, weights: Any, constants: Sequence[Any], most: int = 3) -> list[Any]:
        """In JAX: the sum of the values times `weights`, its gradient and its Hessian; or the first `most`."""

        def total(point: Any) -> Any:
            return self.program(point, *constants)[0] @ weights

        slope = (jax.grad if len(point) > _FEW else jax.jacfwd)(total)
        return [each(point) for each in (total, slope, jax.jacfwd(slope))[:most]]

    def along(self, point: np.ndarray, direction: np.ndarray) -> list[np.ndarray]:
        """The sum of the values, and its Hessian times `direction`."""
        bare, weights = PointFunction(self.program, (), ()), np.ones(len(self.names))

        def along(point: Any, direction: Any, constants: Any) -> Any:
            found = jax.jvp(lambda at: bare.derivatives(at, weights, constants, 2), (point,), (direction,))
            return [found[0][0], found[1][1]]

        return jax.device_get(remembered(("along", self.key), lambda: jax.jit(along))(point, direction, self.constants))

    def weighted(self, points: np.ndarray, weights: np.ndarray, most: int = 3) -> list[np.ndarray]:
        """`derivatives` at many points, each with its own weights."""
        bare = functools.partial(PointFunction(self.program, (), ()).derivatives, most=most)
        compiled = remembered(("weighted", self.key, most), lambda: jax.jit(jax.vmap(bare, (0, 0, None))))
        size = 64 if len(points) > 64 and points.shape[1] < 32 else 1
        return in_blocks(lambda block: compiled(*block, self.constants), (points, weights), len(points), size)

    def values(self, points: np.ndarray) -> np.ndarray:
        program = self.program
        compiled = remembered(
            ("values", self.key), lambda: jax.jit(jax.vmap(lambda at, rest: program(at, *rest)[0], (0, None)))
        )
        return in_blocks(lambda block: compiled(block, self.constants), points, len(points), 16)

    def jacobian(self, point: np.ndarray) -> np.ndarray:
        program, slopes = self.program, jax.jacrev if len(point) > _FEW else jax.jacfwd
        compiled = remembered(("jacobian", self.key), lambda: jax.jit(slopes(lambda *at: program(*at)[0])))
        return np.asarray(compiled(point, *self.constants))
