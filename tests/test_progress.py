"""The progress display and Ctrl-C, in a process of their own."""

import os
import select
import signal
import subprocess
import sys

import pytest

import jaxmle

pty = pytest.importorskip("pty")
termios = pytest.importorskip("termios")

ENDLESS_FIT = """
import signal, numpy as np, optax, jaxmle
signal.signal(signal.SIGINT, signal.default_int_handler)
y = np.random.default_rng(0).normal(size=1000)
try:
    jaxmle.fit("normal", y, params={"mu": 9.0}, optimizer=optax.sgd(1e-9), max_steps=10**9)
except KeyboardInterrupt:
    print("interrupted, then", jaxmle.fit("normal", y).status)
"""


def test_a_long_fit_shows_progress_on_a_terminal_and_stops_at_ctrl_c():
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    with subprocess.Popen([sys.executable, "-c", ENDLESS_FIT], stdout=subprocess.PIPE, stderr=terminal) as child:
        try:
            os.close(terminal)
            shown = b""
            while b"log-likelihood" not in shown:
                assert select.select([screen], [], [], 120)[0], shown
                shown += os.read(screen, 4096)
            child.send_signal(signal.SIGINT)
            printed = child.communicate(timeout=120)[0]
        finally:
            child.kill()
            os.close(screen)
    assert b"Fitting" in shown
    assert printed.strip() == b"interrupted, then converged"


@pytest.mark.parametrize(
    ("terminal", "progress", "patience", "shown"),
    [
        (True, None, 0, True),
        (True, None, 1e9, False),
        (False, None, 0, False),
        (False, True, 0, True),
        (True, False, 0, False),
    ],
)
def test_when_progress_shows(monkeypatch, capsys, terminal, progress, patience, shown):
    monkeypatch.setattr("jaxmle._execution.progress.PATIENCE", patience)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    jaxmle.fit("poisson", [1, 2, 6], params={"rate": 50.0}, progress=progress)
    printed = capsys.readouterr()
    assert not printed.out
    assert ("Fitting" in printed.err) == shown
