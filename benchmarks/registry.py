"""Every workload by id, as a function of `Options`."""

from functools import partial

from . import catalogue, cluster, custom, formulas, inference, logistic, many, mixed, spots, sweep

WORKLOADS = {
    "tall": partial(logistic.single, 1_000_000, 50, ratio=3, memory_share=0.25),
    "wide": partial(logistic.single, 100_000, 300, ratio=3),
    "medium": partial(logistic.single, 100_000, 20, ratio=2),
    "small": partial(logistic.single, 1_000, 10, ratio=1),
    "custom": custom.custom,
    "explore": formulas.explore,
    "cold": formulas.cold,
    "batch": many.batch,
    "ragged": formulas.ragged,
    "genes": many.genes,
    "spots": spots.spots,
    "spots-gpu": spots.spots_gpu,
    "batch-gpu": many.batch_gpu,
    "tall-gpu": logistic.tall_gpu,
    "levels": formulas.levels,
    "profile": inference.profile,
    "bootstrap": inference.bootstrap,
    "mixed": mixed.mixed,
    "dask": cluster.scaling,
    **{f"sweep-{size}:{name}": partial(row, size=size) for size in sweep.SIZES for name, row in sweep.ROWS.items()},
    **{
        f"{id}:{model}": partial(catalogue.row, model, rows, ratio)
        for id, rows, ratio in [("catalogue", 200_000, 3), ("catalogue-small", 1_000, 1)]
        for model in catalogue.ENTRIES
    },
}
