"""TensorFlow's ops as ours. Importing this fills `definitions.OPS`.

Annotations are read at run time, so these modules do not postpone them.
"""

from tensorkit.models.ops import arithmetic, control, images, lists, picking, shapes, windows  # noqa: F401
