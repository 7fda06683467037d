"""Tensors, the way of a call from plan to tape, and the settings of the process. It names no op."""
