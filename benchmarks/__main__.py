"""Time jaxmle beside its peers, check that the answers agree, and print a Markdown table."""

import argparse
import os
import subprocess
import sys
import traceback

from . import report
from .measure import time_jaxmle, time_peers
from .registry import WORKLOADS
from .workload import Options, Skipped

SLOW_BLAS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
IDS = list(dict.fromkeys(name.partition(":")[0] for name in WORKLOADS))


def command_line():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("ids", nargs="*", metavar="ID", help="a workload, a row such as catalogue:probit, or all")
    add("--scale", type=float, default=Options.scale, help="multiplies the rows, or the number of fits")
    add("--seed", type=int, default=Options.seed)
    add("--order", choices=["shuffled", "sorted"], default=Options.order, help="by response, or by group")
    add("--no-peers", dest="peers", action="store_false", help="time jaxmle alone")
    add("--budget", type=float, default=Options.budget, help="seconds a slow peer gets for one call")
    add("--gpu-on-cpu", action="store_true", help="try the GPU workloads on the CPU, with a small --scale")
    add("--child", help=argparse.SUPPRESS)
    return parser


def measure(name, options):
    workload = WORKLOADS[name](options)
    ours = time_jaxmle(workload)
    peers = [time_peers(target, workload, ours, options.budget) if options.peers else [] for target in workload.targets]
    return report.rows(name, workload, ours, peers)


def run_here(id, options):
    failed = False
    for name in [name for name in WORKLOADS if id in (name, name.partition(":")[0])]:
        try:
            rows = measure(name, options)
        except Skipped as reason:
            rows = report.absent(name, f"skipped: {reason}")
        except Exception as error:
            traceback.print_exc()
            rows, failed = report.absent(name, f"**failed**: {type(error).__name__}"), True
        print(rows, flush=True)
    return failed


def run_in_fresh_process(id):
    environment = {name: value for name, value in os.environ.items() if name not in SLOW_BLAS}
    command = [sys.executable, "-m", "benchmarks", *sys.argv[1:], "--child", id]
    code = subprocess.run(command, env=environment).returncode
    if code < 0:
        print(report.absent(id, f"**failed**: killed by signal {-code}"), flush=True)
    return code != 0


def main():
    parser = command_line()
    arguments = vars(parser.parse_args())
    ids, child = arguments.pop("ids"), arguments.pop("child")
    options = Options(**arguments)
    if child:
        return run_here(child, options)
    if not ids:
        models = [name.partition(":")[2] for name in WORKLOADS if name.startswith("catalogue:")]
        print(*IDS, "all", f"\nRows of the catalogues, as in catalogue:probit: {', '.join(models)}", sep="\n")
        return False
    if unknown := set(ids) - {"all", *IDS, *WORKLOADS}:
        parser.error(f"no workload is called {', '.join(sorted(unknown))}; give no ID to list them")
    print(report.header(), flush=True)
    failures = [run_in_fresh_process(id) for id in (IDS if "all" in ids else ids)]
    stand_in = " GPU workloads ran on the CPU." if options.gpu_on_cpu else ""
    print(f"\n{report.machine()} Scale {options.scale:g}, seed {options.seed}, {options.order} rows.{stand_in}")
    return any(failures)


if __name__ == "__main__":
    sys.exit(main())
