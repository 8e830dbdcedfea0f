"""The score and the information in the reported values, from those in the solver's coordinates."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._likelihood.compiling import remembered
from .._likelihood.layout import Layout
from .._spaces import Space, namespace


def score_and_information(layout: Layout, point: Any, gradient: Any, hessian: Any = None) -> tuple[Any, Any]:
    """Exact at any point. A simplex or a covariance has more entries than freedom, so for those both are
    taken within the space, and the pseudo-inverse of the information is the covariance.
    """
    xp = namespace(point, gradient)
    gradient = layout.expand(gradient, fill=0.0)
    if hessian is None:
        return _score(layout, point, gradient, xp), None
    hessian = layout.expand(layout.expand(hessian, fill=0.0).T, fill=0.0)
    pulls, bends = {}, {}
    for part in (part for part in layout.moving if part.is_linked):
        found = _chain_rule_of(part.space, xp)(point[layout.coordinates[part]], gradient[layout.coordinates[part]])
        pulls[part], bends[part] = map(xp.asarray, found)

    def pulled(rows: Any) -> Any:
        pieces = {part: rows[layout.coordinates[part]] for part in layout.moving}
        return xp.concatenate([pulls[part] @ piece if part in pulls else piece for part, piece in pieces.items()])

    for part, bend in bends.items():
        margins = (layout.coordinates[part].start, layout.size - layout.coordinates[part].stop)
        hessian = hessian - xp.pad(bend, margins)
    kept = layout.free_entries
    return pulled(gradient)[kept], -pulled(pulled(hessian).T)[kept][:, kept]


def _score(layout: Layout, point: Any, gradient: Any, xp: Any) -> Any:
    """Without any matrix as large as an elementwise parameter squared."""
    slopes, pieces = layout.report(point[None])[1](xp.ones((1, layout.size, 1)))[0, :, 0], []
    for part in layout.moving:
        own = gradient[layout.coordinates[part]]
        if part.space.elementwise:
            pieces.append(own / slopes[layout.entries[part]])
        else:
            pieces.append(xp.asarray(_chain_rule_of(part.space, xp)(point[layout.coordinates[part]], own)[0]) @ own)
    return xp.concatenate(pieces)[layout.free_entries]


def _chain_rule_of(space: Space, xp: Any) -> Any:
    return remembered(("chain rule", space), lambda: _chain_rule(space))[xp is np]


def _chain_rule(space: Space) -> tuple[Any, Any]:
    def chain_rule(inner: Any, gradient: Any) -> tuple[Any, Any]:
        def values(inner: Any) -> Any:
            return space.constrain(inner.reshape(space.inner_shape)).ravel()

        slope = jax.jacfwd(values)(inner)
        pull = jnp.diag(1 / jnp.diagonal(slope)) if space.elementwise else jnp.linalg.pinv(slope, rtol=0).T
        return pull, jax.hessian(lambda at: (pull @ gradient) @ values(at))(inner)

    return chain_rule, jax.jit(chain_rule)
