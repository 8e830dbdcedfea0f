"""What the command does with its own process: the compilation cache, messages and exit codes."""

import functools
import io
import os
import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import typer

BAD_INPUT, NOT_CONVERGED = 2, 3
_CACHE_BYTES = 200_000_000
users_files: set[str] = set()  # whose errors are the user's to mend


# The library's messages speak Python.
_OPTIONS = {
    r'missing="drop"': "--missing drop",
    r'penalty="firth"': "--firth",
    r"load\(path, model=\.\.\.\)": "--model file.py:name",
    r'columns=\{"(\w+)": \.\.\.\}': r"--column \1=NAME",
    r'predict\(new, "(\w+)"\)': r"--kind \1",
    r"`(offset|cluster)=`": r"--\1",
    r"add it to `params`": "pass --param",
    r"(?s)^(There is no column (?!.*Did you mean).*)": r"\1 If that is not the file's header, pass --skip or --sep.",
    r"(?s)^(.* row \d.*)": r"\1 Rows count from 0, below the header.",
}


def _in_options(message: Any) -> str:
    return functools.reduce(lambda text, pair: re.sub(*pair, text), _OPTIONS.items(), str(message))


def tell(kind: str, message: Any) -> None:
    from rich.console import Console
    from rich.text import Text

    from .._wording import printable

    lines = "\n".join(map(printable, str(message).splitlines()))
    Console(stderr=True, soft_wrap=True).print(
        Text.assemble((f"{kind}: ", "bold red" if kind == "Error" else "bold"), lines)
    )


def _keep_compiled_code() -> None:
    """Whoever can write to the cache can run code here, so it is used only if it is this user's alone."""
    import jax
    import platformdirs

    if jax.config.jax_compilation_cache_dir is not None or os.environ.get("JAXMLE_NO_CACHE"):  # pyright: ignore
        return
    with suppress(OSError):
        folder = platformdirs.user_cache_path("jaxmle")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if hasattr(os, "getuid") and (folder.stat().st_uid != os.getuid() or folder.stat().st_mode & 0o077):
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _users_mistake(error: Exception) -> str | None:
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {os.fspath(error.filename)!r}"
    if isinstance(error, ValueError | OSError | ImportError | SyntaxError):
        return _in_options(error)
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename in users_files]
    return (
        f"{Path(frames[-1].filename).name}, line {frames[-1].lineno}: {type(error).__name__}: {error}"
        if frames
        else None
    )


@contextmanager
def running() -> Iterator[None]:
    _keep_compiled_code()
    if isinstance(sys.stdout, io.TextIOWrapper):  # files are UTF-8 whatever the locale
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    with warnings.catch_warnings(action="default", category=UserWarning):
        warnings.showwarning = lambda message, *_, **__: tell("Warning", _in_options(message))
        try:
            yield
        except (typer.Exit, BrokenPipeError):
            raise
        except Exception as error:
            if (message := _users_mistake(error)) is None:
                raise
            tell("Error", message)
            raise typer.Exit(BAD_INPUT) from None
