"""A progress display that appears on a terminal or in a notebook once work takes a while."""

import sys
import threading
import time
from typing import Any

PATIENCE = 2.0  # seconds


def _is_watched() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """Counts steps, or fits out of a `total`. It costs nothing until it shows, and leaves nothing behind."""

    def __init__(self, unit: str, total: int | None = None, shown: bool | None = None) -> None:
        self._unit, self._total, self._shown = unit, total, shown
        self._began, self._done = time.monotonic(), 0
        self._bar: Any = None
        self._lock = threading.Lock()

    def advance(self, count: int = 1, loglik: float | None = None) -> None:
        with self._lock:
            self._done += count
            if self._bar is None:
                if time.monotonic() - self._began < PATIENCE:
                    return
                self._bar = self._open()
            if loglik is not None:
                self._bar.set_postfix_str(f"log-likelihood {loglik:.10g}", refresh=False)
            self._bar.update(self._done - self._bar.n)

    def _open(self) -> Any:
        # Plain text: the notebook widget needs ipywidgets, and warns without it.
        from tqdm import tqdm

        shown = _is_watched() if self._shown is None else self._shown
        options = {"unit": f" {self._unit}", "unit_scale": self._total is not None, "disable": not shown}
        return tqdm(desc="Fitting", total=self._total, initial=self._done, leave=False, **options)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
