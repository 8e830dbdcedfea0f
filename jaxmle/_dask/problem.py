"""A problem whose rows lie in Dask partitions. Each question put to it is one pass, and only sums come back."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._data.design import ill_conditioned, whitening
from .._data.roles import DataOptions
from .._data.rows import Tally
from .._execution.device import DeviceSums, choose_devices
from .._execution.host import LARGE, HostSums
from .._execution.run import is_worth_a_gpu
from .._likelihood.binding import bind
from .._likelihood.density import row_shapes
from .._likelihood.elsewhere import Elsewhere, tally_of
from .._likelihood.kernel import Order
from .._likelihood.problem import Problem, joint_transform
from .._likelihood.starts import given_start
from .._model import Model
from . import clusters, workers
from .partitions import Columns, columns_and_roles
from .settling import settle
from .tasks import added, compute, current_client, has_room_for, kept, on_each, opaque, task
from .workers import Plan, View

_SAMPLE_ROWS, _SAMPLE_BYTES = 1 << 17, 1 << 25
_ALL_MIXED = 256  # columns, beyond which mostly empty ones are not whitened
_LACK = (
    "is not available for a fit on Dask. Fit a sample in memory for that, such as `frame.sample(frac=0.01).compute()`."
)


@dataclass(frozen=True)
class RemoteProblem(Elsewhere):
    columns: Columns = field(kw_only=True)
    plan: Any = field(kw_only=True)  # this and the next two are keys of the graph
    parts: Sequence[Any] = field(kw_only=True)
    steering: Any = field(kw_only=True)  # a sample of all the partitions, on one worker
    own_constants: int = field(kw_only=True)  # how many the workers have themselves
    is_kept: bool = field(kw_only=True)
    client: Any = field(kw_only=True)
    device: Any = None
    mixings: Sequence[Any] = ()
    most: int | None = None

    @property
    def may_change(self) -> bool:
        return not self.is_kept

    @property
    def view(self) -> View:
        return View(self.kernel.options, self.constants[self.own_constants :], self.mixings, self.most)

    def _require_workers(self) -> None:
        if self.client is not None and self.client.status == "closed":
            raise ValueError("This needs the fit's rows, and the Dask client that held them is closed. Fit again.")

    def tasks(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        self._require_workers()
        return on_each(_answer, self.parts, self.plan, opaque((self.view, function, arguments)))

    def summed(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return added(self.tasks(function, *arguments))

    def gathered(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return compute(self.tasks(function, *arguments))

    def sums(self) -> "RemoteSums":
        return RemoteSums(self)

    def sample(self, size: int) -> Problem:
        some = self.replace(parts=[self.steering], most=size)
        return some.replace(rows=some.gathered(tally_of, _LACK)[0])

    def clustered_products(self, cluster: Any, free: np.ndarray, mean: Any) -> tuple[np.ndarray, list[int]]:
        self._require_workers()
        return clusters.products(self, cluster, free, mean)

    def with_model(self, model: Model) -> Problem:
        plan = kept([opaque(Plan(model, self.recipe, self.declared))])[0]
        bound = bind(model, self.recipe, self.rows, row_shapes(self.rows.data), *self.declared)
        own = {"kernel": bound.kernel, "constants": bound.constants, "own_constants": len(bound.constants)}
        return self.replace(model=model, plan=plan, **own)

    @functools.cached_property
    def _guesses(self) -> tuple[np.ndarray, list[np.ndarray]]:
        return self.replace(parts=[self.steering], mixings=()).gathered(_guesses)[0]

    def levels(self) -> list[np.ndarray]:
        return self._guesses[1]

    def starts(self, given: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        given = given_start(self.layout, self.levels()) if given is None else given
        return np.where(np.isnan(given), self._guesses[0], given), ~np.isnan(given)

    def whitened(self) -> Problem:
        mixings, transforms = [], []
        for term, (gram, filled) in enumerate(self.replace(parts=[self.steering]).gathered(_sample_grams)[0]):
            mixed = filled | (len(filled) <= _ALL_MIXED)
            loose = self.loose_columns(term) & mixed
            if not ill_conditioned(gram, loose):
                mixings, transforms = [*mixings, None], [*transforms, None]
                continue
            transform, null = whitening(lambda by, at=term: self.summed(_gram, at, by)[0] / self.rows.count, loose)
            mixings.append((mixed, (transform * ~null)[:, mixed]))
            transforms.append(transform)
        transform = joint_transform(self.layout, transforms)
        return self if transform is None else self.replace(mixings=mixings, transform=transform)


def _answer(partition: Any, plan: Plan, question: Any) -> Any:
    return workers.applied(partition, plan, *question)


def _guesses(problem: Problem) -> tuple[np.ndarray, list[np.ndarray]]:
    return problem.starts(np.full(problem.layout.size, np.nan))[0], problem.levels()


def _sample_grams(problem: Problem) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each design, XᵀX and which columns are mostly filled."""
    found = []
    for design in problem.designs:
        design, filled = design.in_float64(), np.ones(design.width, bool)
        for values, places in design.pieces():
            filled[list(places)] = np.asarray((values != 0).sum(axis=0)).ravel() > problem.rows.count / 4
        found.append((design.gram(np.ones(problem.rows.count), design), filled))
    return found


def _gram(problem: Problem, term: int, transform: np.ndarray) -> list[np.ndarray]:
    columns = problem.designs[term].times(transform.T)
    return [columns @ columns.T]


def _sums(
    problem: Problem, points: Sequence[np.ndarray], order: Any, device: Any, worth_a_gpu: bool, large: bool
) -> list[Any]:
    """At each point in turn, in one flat list."""
    devices = choose_devices(device, worth_a_gpu) if isinstance(order, str) and not problem.layout.is_large else []
    sums: Any = DeviceSums(problem, devices) if devices else HostSums(problem, large=large, hoists=len(points) > 2)
    return [
        each
        for point in points
        for each in (sums(point, order) if isinstance(order, str) else sums.along(point, order))
    ]


class RemoteSums:
    """As `HostSums`."""

    leaves_cores_idle = False

    def __init__(self, problem: RemoteProblem) -> None:
        self.problem, self.large, self._ready = problem, problem.rows.count >= LARGE, {}

    def _at_each(self, points: Sequence[np.ndarray], order: Any) -> list[Any]:
        problem = self.problem
        large = problem.rows.count / len(problem.parts) >= LARGE
        return problem.summed(_sums, list(points), order, problem.device, is_worth_a_gpu(problem), large)

    def __call__(self, free: np.ndarray, order: Order) -> Sequence[Any]:
        return self._ready.get((free.tobytes(), order)) or self._at_each([free], order)

    def prepare(self, points: np.ndarray) -> None:
        """One pass for the Hessians at all of them."""
        found = self._at_each(list(points), "hessian")
        self._ready = {(point.tobytes(), "hessian"): found[3 * at : 3 * at + 3] for at, point in enumerate(points)}

    def value(self, free: np.ndarray) -> float:
        return self(free, "value")[0]

    def along(self, free: np.ndarray, direction: np.ndarray) -> Sequence[Any]:
        return self._at_each([free], direction)

    def set_constants(self, constants: Sequence[Any]) -> None:
        self.problem: Any = self.problem.replace(constants=constants)


def _size(partition: workers.Partition) -> float:
    return partition.__sizeof__() / partition.rows.count if partition.rows else 0.0


def _survey(partition: workers.Partition, plan: Plan) -> tuple[Tally | None, int]:
    return workers.applied(partition, plan, View(), tally_of, [_LACK]), partition.dropped


def set_up_remote(model: Model, data: Any, options: DataOptions, params: Any, fixed: Any) -> RemoteProblem:
    if model.grouping is not None:
        raise ValueError(f"`{model.name}` takes whole groups, which `fit` does not gather on Dask. Fit it in memory.")
    columns, roles = columns_and_roles(model, data, options)
    recipe, sizes = settle(model, columns, roles, options)
    plan = kept([opaque(Plan(model, recipe, (params, fixed)))])[0]
    parts = on_each(workers.read, columns.parts(roles.variables), plan)
    first = int(np.flatnonzero(sizes)[0])
    parts[first] = kept([parts[first]])[0]
    row_bytes = max(compute([task(_size, parts[first])])[0], 8.0)
    parts = kept(parts) if (is_kept := has_room_for(row_bytes * sum(sizes))) else parts
    share = min(min(max(_SAMPLE_BYTES / row_bytes, 4096), _SAMPLE_ROWS) / sum(sizes), 1.0)
    steering = task(workers.joined, *on_each(workers.share_of, parts, share))
    steering, *surveys = kept([steering, *on_each(_survey, parts, plan)])
    tallies, dropped = zip(*compute(surveys), strict=True)
    rows = functools.reduce(Tally.plus, filter(None, tallies))
    recipe = dataclasses.replace(recipe, dropped=sum(dropped), total=rows.count + sum(dropped))
    bound = bind(model, recipe, rows, row_shapes(rows.data), params, fixed)
    own = {"plan": plan, "parts": parts, "steering": steering, "own_constants": len(bound.constants)}
    return RemoteProblem(**bound.fields(), columns=columns, is_kept=is_kept, client=current_client(), **own)
