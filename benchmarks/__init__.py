"""jaxmle beside its peers. Run `python -m benchmarks --help`.

To profile a workload:

    from benchmarks.registry import WORKLOADS
    from benchmarks.workload import Options

    tall = WORKLOADS["tall"](Options(scale=0.1))
    tall.fit(**tall.data)
"""
