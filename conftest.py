"""Settings for all tests, the docstring examples included."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import tensorkit as tk
from tensorkit.core import registry

registry.declare_all()  # tests walk the registry

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def _why_no_opencl():
    """Asked in another process, so that this one loads no driver until a test does."""
    script = "from tensorkit.backends.opencl.runtime import device; print(device.why_unavailable() or '')"
    return subprocess.check_output([sys.executable, "-c", script], text=True).strip()


# A machine without a driver runs the other tests. CI must have one, and its workers inherit the choice.
_IS_CHOSEN = bool({"TENSORKIT_TEST_TARGETS", "CI", "PYTEST_XDIST_WORKER"} & set(os.environ))
_NO_OPENCL = "" if _IS_CHOSEN else _why_no_opencl()
if _NO_OPENCL:
    os.environ["TENSORKIT_TEST_TARGETS"] = "cpu"


def pytest_terminal_summary(terminalreporter):
    if _NO_OPENCL:
        terminalreporter.write_line(f"The OpenCL tests were left out: {_NO_OPENCL}", yellow=True)


@pytest.fixture(autouse=True, scope="session")
def _docstring_names(doctest_namespace):
    doctest_namespace.update(tk=tk, np=np)
