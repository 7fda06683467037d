"""Telling the two formats apart. Each one's ops or layers are imported when a model needs them."""

from __future__ import annotations

from typing import Any

from tensorkit.core.tensor import Tensor
from tensorkit.models.fields import field
from tensorkit.models.network import Network


def read(document: dict[str, Any], weights: dict[str, Tensor]) -> Network:
    topology = field(document, "modelTopology", dict)
    if "node" in topology:
        from tensorkit.models import graph_format

        return graph_format.read(document, weights)
    if "model_config" in topology or "class_name" in topology:
        from tensorkit.models import layers_format

        return layers_format.read(topology, weights)
    raise ValueError("modelTopology has neither the nodes of a graph nor the model_config of layers")
