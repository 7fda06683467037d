import os

import numpy as np
import pytest
from support import BACKENDS, TARGETS, running_on

from tensorkit.backends.cpu import caches
from tensorkit.core import registry


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("slow_on_opencl"):
            params = item.callspec.params
            if params.get("backend", params.get("target")) == "opencl":
                item.add_marker("slow")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=BACKENDS)
def backend(request):
    """Runs the test on each backend, the NumPy reference included."""
    with running_on(request.param):
        yield request.param


# All but the two widest instruction sets wait for the slow tests, unless the targets were chosen.
_NARROW = (
    [] if "TENSORKIT_TEST_TARGETS" in os.environ else [name for name in TARGETS if name != "opencl"][:-2]
)


@pytest.fixture(params=[pytest.param(name, marks=[pytest.mark.slow] * (name in _NARROW)) for name in TARGETS])
def target(request):
    """Names each compiled target in turn, for `check_kernel`."""
    return request.param


@pytest.fixture
def no_shared_cache(monkeypatch):
    """A large result is then written past the caches on every instruction set."""
    monkeypatch.setattr(caches, "_SHARED_CACHE_BYTES", 0)


@pytest.fixture
def registries():
    """Undoes what a test registers."""
    tables = [registry.kernels, registry.gradients, registry._backends, registry._replacements]
    registry.declare_all()
    for name in registry.backend_names():
        registry.backend(name)
    before = [dict(table) for table in tables]
    yield
    for table, old in zip(tables, before, strict=True):
        table.clear()
        table.update(old)
    registry.forget_calls()
