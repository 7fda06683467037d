"""Keras's layers as our ops. Importing this fills `definitions.LAYERS`.

A positional parameter named x is the input, and `*xs` are several. The other positional ones are weights, by
their names in the file. Annotations are read at run time, so these modules do not postpone them.
"""

from tensorkit.models.layers import basic, recurrent, windows  # noqa: F401
