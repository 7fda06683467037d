# cython: language_level=3, auto_pickle=False
"""The bridge to the C kernels: takes arrays, releases the GIL and calls C."""

cimport cython
cimport numpy as cnp

cnp.import_array()

include "errors.pxi"
include "memory.pxi"
include "tensors.pxi"
include "launch.pxi"
include "sequence.pxi"
include "lookup.pxi"
include "schedule.pxi"
include "masks.pxi"
include "shortcut.pxi"
include "draws.pxi"
include "enqueue.pxi"
include "threads.pxi"
