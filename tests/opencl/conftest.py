import pytest

from tensorkit.backends.opencl.runtime import device, launch
from tensorkit.backends.opencl.shared import lanes
from tensorkit.core import registry


@pytest.fixture
def launched(monkeypatch):
    """Specialises as on a GPU, and gives the set of kernels that the test launches."""
    monkeypatch.setattr(device.current(), "specialises", True)
    monkeypatch.setattr(lanes, "_PLENTY_PER_UNIT", 1)  # so that items take several turns, as on large inputs
    names, into = set(), launch.Launch.into
    monkeypatch.setattr(
        launch.Launch,
        "into",
        lambda self, *buffers: (names.add(self._kernel.name.partition("/")[2]), into(self, *buffers)),
    )
    registry.calls.clear()
    yield names
    registry.calls.clear()
