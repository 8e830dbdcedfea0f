"""Set up a virtual environment in the checkout, and run an example, the tests or the linters in it.

Needs only Python 3.14 or later. The first run installs the dependencies; later ones reuse them.
"""

import argparse
import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
EXTRAS = {"example": "plot", "test": "test", "lint": "lint"}


def call(*command: object, cwd: Path = ROOT) -> int:
    # The variable keeps pyright from asking the network for a newer version of itself.
    environment = {**os.environ, "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    return subprocess.call([str(part) for part in command], cwd=cwd, env=environment)


def set_up(venv: Path, extra: str) -> Path:
    """The environment's Python, with jaxmle and `extra` installed as pyproject.toml now asks."""
    python = venv / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    stamp = venv / f"installed-{extra}"
    wanted = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if python.exists() and stamp.exists() and stamp.read_text() == wanted:
        return python
    print(f"Installing jaxmle[{extra}] into {venv}. This takes a minute or two, once.", flush=True)
    if not (python.exists() and any(python.parent.glob("pip*"))) and call(sys.executable, "-m", "venv", venv):
        sys.exit(f"Could not create {venv}. On Debian and Ubuntu, install the package python3-venv.")
    if call(python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-e", f".[{extra}]"):
        sys.exit("pip could not install the dependencies; its message is above.")
    stamp.write_text(wanted)
    return python


def lint(python: Path) -> int:
    """Every check runs, so that one failure does not hide the next."""
    checks = [
        (python, "-m", "ruff", "check", "."),
        (python, "-m", "ruff", "format", "--check", "."),
        (python, "-m", "pyright", "--pythonpath", python),
        (python.with_name("lint-imports"),),
        (python, "-m", "mkdocs", "build", "--strict"),
    ]
    failures = [check for check in checks if call(*check)]
    return 1 if failures else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--venv", type=Path, default=ROOT / ".venv", help="the environment (default: .venv)")
    parser.add_argument("task", choices=EXTRAS)
    parser.add_argument("rest", nargs=argparse.REMAINDER, help="an example's name (default: logistic), or for pytest")
    args = parser.parse_args()
    if sys.version_info < (3, 14):
        sys.exit(f"jaxmle needs Python 3.14 or later, and this is {sys.version.split()[0]}.")
    examples = {path.stem: path for path in sorted((ROOT / "examples").glob("*.py"))}
    name = Path(args.rest[0]).stem if args.task == "example" and args.rest else "logistic"
    if name not in examples:
        parser.error(f"there is no example {name!r}; choose from {', '.join(examples)}")

    python = set_up(args.venv.resolve(), EXTRAS[args.task])
    if args.task == "example":
        return call(python, examples[name], cwd=Path.cwd())
    if args.task == "test":
        return call(python, "-m", "pytest", "-n", "auto", "--maxprocesses", "4", *args.rest)
    return lint(python)


if __name__ == "__main__":
    sys.exit(main())
