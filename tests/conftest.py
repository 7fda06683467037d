import numpy as np
import pytest
from support import BACKENDS, TARGETS, running_on

from tensorkit.core import registry


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=BACKENDS)
def backend(request):
    """Runs the test on each backend, the NumPy reference included."""
    with running_on(request.param):
        yield request.param


@pytest.fixture(params=TARGETS)
def target(request):
    """Names each compiled target in turn, for `check_kernel`."""
    return request.param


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
    registry.calls.clear()
