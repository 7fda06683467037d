# cython: language_level=3, auto_pickle=False
"""The bridge to the C kernels: takes buffers, releases the GIL and calls C."""

cimport cython
from cpython.buffer cimport (
    PyBUF_SIMPLE,
    PyBUF_WRITABLE,
    PyBuffer_FillInfo,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from libc.stdint cimport int64_t, uintptr_t

import numpy as np


cdef extern from "runtime/dispatch.h":
    ctypedef struct tk_kernel:
        const char *name
        const char *fields
        int (*run)(const void *params, void **buffers) nogil

    const char *tk_isa_name(int isa)
    const tk_kernel *tk_find_kernel(int isa, const char *name)


cdef extern from "runtime/parallel.h":
    int tk_parallel_init()
    void tk_set_num_threads(int count, int chosen)
    int tk_get_num_threads()
    const char *tk_threading()
    bint tk_has_openmp()


cdef enum:
    MAX_PARAMS = 64
    MAX_BUFFERS = 24
    ALIGNMENT = 64
    # Below this malloc reuses memory by itself; above it every fresh page costs a fault.
    POOL_FROM = 1 << 16
    POOL_BLOCKS = 64

cdef object empty = np.empty
cdef object ndarray = np.ndarray

# Free blocks, oldest first. The GIL guards them: nothing here runs Python code while they change.
cdef list pool = []
cdef Py_ssize_t pool_bytes = 0
cdef Py_ssize_t pool_limit = 256 << 20


@cython.final
@cython.no_gc
cdef class Memory:
    """An aligned allocation. NumPy makes it, so huge pages and tracemalloc work as for any array."""

    cdef object owner
    cdef char *start
    cdef Py_ssize_t size


@cython.final
@cython.no_gc
cdef class Lease:
    """The base of an array. Its memory goes back to the pool when the last view of it dies."""

    cdef Memory memory

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.memory.start, self.memory.size, 0, flags)

    def __dealloc__(self):
        global pool_bytes
        if self.memory is not None and pool is not None and self.memory.size <= pool_limit:
            pool.append(self.memory)
            pool_bytes += self.memory.size
            trim_pool(pool_limit)


cdef int trim_pool(Py_ssize_t limit) except -1:
    global pool_bytes
    cdef Memory oldest
    while pool_bytes > limit or len(pool) > POOL_BLOCKS:
        oldest = pool.pop(0)
        pool_bytes -= oldest.size
    return 0


cdef Memory take_memory(Py_ssize_t size):
    global pool_bytes
    cdef Memory memory
    cdef Py_buffer view
    cdef Py_ssize_t i
    for i in range(len(pool) - 1, -1, -1):  # the newest is the likeliest to be in the cache
        memory = pool[i]
        if size <= memory.size <= size + size // 8:
            del pool[i]
            pool_bytes -= memory.size
            return memory
    memory = Memory.__new__(Memory)
    try:
        memory.owner = empty(size + ALIGNMENT, "uint8")
    except MemoryError:
        trim_pool(0)
        memory.owner = empty(size + ALIGNMENT, "uint8")
    PyObject_GetBuffer(memory.owner, &view, PyBUF_WRITABLE)
    memory.start = <char *>view.buf + (-<uintptr_t>view.buf & (ALIGNMENT - 1))
    memory.size = size
    PyBuffer_Release(&view)
    return memory


cpdef object allocate(tuple shape, object dtype, Py_ssize_t nbytes):
    """An array of `nbytes` bytes that is not cleared. Large ones come from the pool."""
    if nbytes < POOL_FROM:
        return empty(shape, dtype)
    cdef Lease lease = Lease.__new__(Lease)
    lease.memory = take_memory(nbytes)
    return ndarray(shape, dtype, lease)


def pooled_bytes():
    return pool_bytes


def set_pool_limit(Py_ssize_t limit):
    global pool_limit
    pool_limit = max(limit, 0)
    trim_pool(pool_limit)


def empty_pool():
    trim_pool(0)


@cython.final
cdef class Launch:
    """A C kernel bound to a plan. Calling it with the input arrays gives the output array."""

    cdef const tk_kernel *kernel
    cdef int64_t params[MAX_PARAMS]
    cdef void *addresses[MAX_BUFFERS]  # those of the tables are filled in once
    cdef tuple tables, input_bytes, shape
    cdef object dtype
    cdef Py_ssize_t nbytes

    def __cinit__(self, str name, int isa, dict params, tuple input_bytes, tuple tables, output):
        cdef Py_buffer view
        if not 0 <= isa < len(ISAS):
            raise ValueError(f"there is no instruction set {isa}")
        self.kernel = tk_find_kernel(isa, name.encode())
        if self.kernel == NULL:
            raise RuntimeError(f"the C extension has no kernel {name}: rebuild it")
        fields = self.kernel.fields.decode().replace(" ", "").split(",")
        if set(fields) != set(params):
            raise RuntimeError(f"the C kernel {name} takes {fields}, got {list(params)}: rebuild it")
        if len(fields) > MAX_PARAMS or 1 + len(input_bytes) + len(tables) > MAX_BUFFERS:
            raise RuntimeError(f"the C kernel {name} has too many parameters or buffers")
        for i, field in enumerate(fields):
            self.params[i] = params[field]
        for i, table in enumerate(tables, 1 + len(input_bytes)):
            PyObject_GetBuffer(table, &view, PyBUF_SIMPLE)
            self.addresses[i] = view.buf
            PyBuffer_Release(&view)
        self.tables, self.input_bytes = tables, input_bytes
        self.shape, self.dtype, self.nbytes = output.shape, output.dtype, output.nbytes

    def __call__(self, *inputs):
        cdef Py_buffer views[MAX_BUFFERS]
        cdef void *buffers[MAX_BUFFERS]
        cdef Py_ssize_t i, held = 0, count = len(self.input_bytes)
        cdef int status
        if len(inputs) != count:
            raise TypeError(f"the kernel takes {count} inputs, got {len(inputs)}")
        out = allocate(self.shape, self.dtype, self.nbytes)
        buffers = self.addresses
        try:
            PyObject_GetBuffer(out, &views[0], PyBUF_WRITABLE)
            buffers[0], held = views[0].buf, 1
            for i in range(count):
                if inputs[i] is None:
                    raise ValueError("a gradient read a tensor that it did not declare in `save`")
                PyObject_GetBuffer(inputs[i], &views[held], PyBUF_SIMPLE)
                buffers[held] = views[held].buf
                held += 1
                if views[i + 1].len != <Py_ssize_t>self.input_bytes[i]:
                    raise ValueError("an input's memory does not match its shape")
            with nogil:
                status = self.kernel.run(self.params, buffers)
        finally:
            for i in range(held):
                PyBuffer_Release(&views[i])
        if status:
            raise MemoryError("there is no memory left for the kernel's working rows")
        return out


cdef tuple supported_isas():
    names = []
    while tk_isa_name(len(names)) != NULL:
        names.append(tk_isa_name(len(names)).decode())
    return tuple(names)


ISAS = supported_isas()
HAS_OPENMP = tk_has_openmp()
if tk_parallel_init():
    raise ImportError("the system has no room for tensorkit's fork handlers")


def threading():
    return tk_threading().decode()


def set_num_threads(int count, bint chosen):
    if not 1 <= count <= 256:
        raise ValueError(f"cannot use {count} threads")
    tk_set_num_threads(count, chosen)


def get_num_threads():
    return tk_get_num_threads()
