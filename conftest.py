"""Settings for all tests, the docstring examples included."""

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


@pytest.fixture(autouse=True, scope="session")
def _docstring_names(doctest_namespace):
    doctest_namespace.update(tk=tk, np=np)
