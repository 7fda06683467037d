"""Published TensorFlow.js models: what `tk.load_model` gives, and the way to add an op or a layer."""

from tensorkit.models.extending import register_layer, register_op
from tensorkit.models.model import Model
from tensorkit.models.network import TensorInfo

__all__ = ["Model", "TensorInfo", "register_layer", "register_op"]
