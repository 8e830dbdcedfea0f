"""A logistic regression from Parquet on two workers, beside one; and the memory of a fit that is larger than theirs.

python -m benchmarks.cluster [GIGABYTES]   # of data, of which the two workers together are allowed a quarter
"""

import resource
import sys
import tempfile
import time

import numpy as np
import pandas as pd

import jaxmle

from .simulate import CORRELATION, coins
from .workload import Peer, Target, Workload, flat_answer

COLUMNS = [f"x{at}" for at in range(20)]
FORMULA = "y ~ " + " + ".join(COLUMNS)
_ROWS_PER_FILE = 250_000


def write(folder, rows, rng):
    mixing = np.linalg.cholesky(CORRELATION ** np.abs(np.subtract.outer(range(20), range(20)))).T
    effects, centres, scales = rng.normal(0, 0.15, 20), rng.uniform(-1, 1, 20), np.geomspace(0.1, 100, 20)
    for at, start in enumerate(range(0, rows, _ROWS_PER_FILE)):
        X = rng.standard_normal((min(_ROWS_PER_FILE, rows - start), 20)) @ mixing
        table = pd.DataFrame((X + centres) * scales, columns=COLUMNS).assign(
            y=coins(rng, 1 / (1 + np.exp(-X @ effects)))
        )
        table.to_parquet(f"{folder}/{at:05}.parquet", use_dictionary=False)


def cluster_of(workers, memory):
    from distributed import Client

    options = {"host": "127.0.0.1", "dashboard_address": None, "set_as_default": False, "silence_logs": 40}
    return Client(n_workers=workers, threads_per_worker=1, memory_limit=memory, **options)


def fit_on(client, folder):
    import dask
    import dask.dataframe as dd

    with dask.config.set(scheduler=client), client.as_current():
        return jaxmle.fit("logistic", dd.read_parquet(folder), FORMULA)


def scaling(options):
    """Each worker has room to keep all the rows, so that one is not held back by memory."""
    folder = tempfile.TemporaryDirectory()
    write(folder.name, options.scaled(20_000_000), options.rng())
    two = cluster_of(2, "10GB")

    def one_worker():
        two.close()
        one = cluster_of(1, "10GB")
        return [Peer("one worker", lambda tol, **_: flat_answer(fit_on(one, folder.name))[0], compiles=True)]

    return Workload({}, lambda: fit_on(two, folder.name), [Target(1.7, one_worker)], in_process=False)


def peak_bytes():
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def beyond_memory(gigabytes):
    rows = round(gigabytes * 1e9 / (8 * 21))
    with tempfile.TemporaryDirectory() as folder:
        write(folder, rows, np.random.default_rng(0))
        with cluster_of(2, gigabytes * 1e9 / 8) as client:
            before, start = set(client.nthreads()), time.perf_counter()
            fit = fit_on(client, folder)
            seconds, peaks = time.perf_counter() - start, client.run(peak_bytes)
            print(f"{rows:,} rows, {gigabytes:g} GB: {fit.status} in {seconds:.0f} s, {len(fit.history)} passes")
            print("Peak MB of the workers:", *(round(each / 1e6) for each in peaks.values()), "of", gigabytes * 125)
            print("Peak MB of the client:", round(peak_bytes() / 1e6), "Workers restarted:", len(set(peaks) - before))


if __name__ == "__main__":
    beyond_memory(float(sys.argv[1]) if len(sys.argv) > 1 else 8.0)
