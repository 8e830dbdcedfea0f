"""The known answers in ../shared, where that folder exists."""

import json
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def cases(path, keep=lambda case: True):
    """Parameters for a test: one per case, or one skip."""
    if not (SHARED / path).exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason=f"../shared/{path} is not here"))]
    return [pytest.param(case, id=case["id"]) for case in json.loads((SHARED / path).read_text()) if keep(case)]
