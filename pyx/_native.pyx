# cython: language_level=3, auto_pickle=False
"""The bridge to the C kernels: takes arrays, releases the GIL and calls C."""

cimport cython
cimport numpy as cnp

cnp.import_array()

include "memory.pxi"
include "launch.pxi"
include "sequence.pxi"
include "lookup.pxi"
include "schedule.pxi"
include "shortcut.pxi"
include "threads.pxi"
