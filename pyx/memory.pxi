# The outputs of kernels, and the pool that large ones return to.

from cpython.buffer cimport PyBuffer_FillInfo
from cpython.object cimport PyObject
from libc.stdint cimport uintptr_t
from libc.stdlib cimport free, malloc


cdef extern from "runtime/pages.h":
    const size_t tk_block_slack
    void *tk_map_pages(size_t bytes)
    void tk_unmap_pages(void *start, size_t bytes)
    void tk_trim_heap() nogil


cdef extern from "Python.h":
    """
    /* Whether the caller's reference is the only way to reach an array. */
    static int tk_is_unshared(PyObject *array) {
        return Py_REFCNT(array) == 1 && !*(PyObject **)((char *)array + Py_TYPE(array)->tp_weaklistoffset);
    }
    """
    bint tk_is_unshared(PyObject *array)
    int PyTraceMalloc_Track(unsigned int domain, uintptr_t start, size_t size)
    int PyTraceMalloc_Untrack(unsigned int domain, uintptr_t start)


cdef enum:
    ALIGNMENT = 64
    COLOUR_STEP = 25 * ALIGNMENT
    MAX_RANK = 64
    # Up to this, making an array takes longer than filling it.
    REUSED_BYTES = 256
    # Below this malloc reuses memory by itself; above it every fresh page costs a fault.
    POOL_FROM = 1 << 16
    # Smaller blocks come from malloc, since a process may only have some 65,000 mappings.
    MAP_FROM = 1 << 20
    POOL_BLOCKS = 256
    TRACEMALLOC_DOMAIN = 0x746B

# Free blocks, oldest first. The GIL guards them: nothing here runs Python code while they change.
cdef list pool = []
cdef Py_ssize_t pool_bytes = 0
cdef Py_ssize_t pool_limit = 256 << 20
cdef Py_ssize_t colour = 0
cdef bint fits_loosely = False


@cython.final
@cython.no_gc
cdef class Block:
    """An aligned allocation, which tracemalloc sees."""

    cdef void *allocation
    cdef char *start
    cdef Py_ssize_t size

    cdef bint fill(self, Py_ssize_t size) noexcept:
        global colour
        if size >= MAP_FROM:
            self.allocation = tk_map_pages(size + tk_block_slack)
        else:
            self.allocation = malloc(size + ALIGNMENT)
        if self.allocation == NULL:
            return False
        self.start = <char *>self.allocation + (-<uintptr_t>self.allocation & (ALIGNMENT - 1))
        # At one place in their pages, an op's tensors would share the caches' sets.
        if size >= MAP_FROM and tk_block_slack:
            colour = (colour + COLOUR_STEP) & (tk_block_slack - 1)
            self.start += colour
        self.size = size
        PyTraceMalloc_Track(TRACEMALLOC_DOMAIN, <uintptr_t>self.start, size)
        return True

    def __dealloc__(self):
        if self.allocation == NULL:
            return
        PyTraceMalloc_Untrack(TRACEMALLOC_DOMAIN, <uintptr_t>self.start)
        if self.size >= MAP_FROM:
            tk_unmap_pages(self.allocation, self.size + tk_block_slack)
        else:
            free(self.allocation)


@cython.final
@cython.no_gc
cdef class Lease:
    """The base of an array. Its block goes back to the pool when the last view of it dies."""

    cdef Block block

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.block.start, self.block.size, 0, flags)

    def __dealloc__(self):
        global pool_bytes
        if self.block is not None and pool is not None and self.block.size <= pool_limit:
            pool.append(self.block)
            pool_bytes += self.block.size
            trim_pool(pool_limit)


cdef int trim_pool(Py_ssize_t limit) except -1:
    global pool_bytes
    cdef Block oldest
    while pool_bytes > limit or len(pool) > POOL_BLOCKS:
        oldest = pool.pop(0)
        pool_bytes -= oldest.size
    return 0


cdef Block take_block(Py_ssize_t size):
    global pool_bytes
    cdef Block block
    cdef Py_ssize_t i, slack = size if fits_loosely else size // 8
    for i in range(len(pool) - 1, -1, -1):  # the newest is the likeliest to be in the cache
        block = pool[i]
        if 0 <= block.size - size <= slack:
            del pool[i]
            pool_bytes -= block.size
            return block
    block = Block.__new__(Block)
    if not block.fill(size):
        trim_pool(0)
        if not block.fill(size):
            raise MemoryError(f"there is no memory left for {size:,} bytes")
    return block


@cython.final
cdef class Layout:
    """A spec's shape and dtype, as NumPy's C API takes them."""

    cdef cnp.npy_intp shape[MAX_RANK]
    cdef int rank
    cdef cnp.dtype dtype
    cdef Py_ssize_t nbytes
    cdef cnp.ndarray last  # the latest tiny array, which serves again if all else has let go of it

    def __cinit__(self, tuple shape, cnp.dtype dtype not None, Py_ssize_t nbytes):
        self.set(shape, dtype, nbytes)

    cdef int set(self, tuple shape, cnp.dtype dtype, Py_ssize_t nbytes) except -1:
        if len(shape) > MAX_RANK:
            raise ValueError(f"an array has at most {MAX_RANK} axes, got {len(shape)}")
        for axis, size in enumerate(shape):
            self.shape[axis] = size
        self.rank, self.dtype, self.nbytes = len(shape), dtype, nbytes
        return 0

    cdef cnp.ndarray allocate(self):
        if self.last is not None and tk_is_unshared(<PyObject *>self.last):
            # Whoever had it may have changed its flags, its dtype or its shape in place.
            if cnp.PyArray_CHKFLAGS(self.last, cnp.NPY_ARRAY_CARRAY | cnp.NPY_ARRAY_OWNDATA):
                if self.describes(self.last):
                    return self.last
        if self.nbytes < POOL_FROM:
            array = cnp.PyArray_SimpleNew(self.rank, self.shape, self.dtype.type_num)
            if self.nbytes <= REUSED_BYTES:
                self.last = array
            return array
        cdef Lease lease = Lease.__new__(Lease)
        lease.block = take_block(self.nbytes)
        array = cnp.PyArray_SimpleNewFromData(self.rank, self.shape, self.dtype.type_num, lease.block.start)
        cnp.set_array_base(array, lease)
        return array

    cdef bint describes(self, cnp.ndarray array) noexcept:
        if cnp.PyArray_NDIM(array) != self.rank or <void *>cnp.PyArray_DESCR(array) != <void *>self.dtype:
            return False
        for axis in range(self.rank):
            if cnp.PyArray_DIM(array, axis) != self.shape[axis]:
                return False
        return True

    cdef void *data_of(self, array) except NULL:
        """The memory of an array with this dtype and size. Its shape may differ."""
        if not cnp.PyArray_Check(array):
            if array is None:
                raise ValueError("a gradient read a tensor that it did not declare in `save`")
            raise TypeError(f"a C kernel takes NumPy arrays, got {type(array).__name__}")
        cdef cnp.ndarray checked = <cnp.ndarray>array
        if <void *>cnp.PyArray_DESCR(checked) != <void *>self.dtype and array.dtype != self.dtype:
            raise TypeError(f"the kernel was bound for {self.dtype}, got {array.dtype}")
        if cnp.PyArray_NBYTES(checked) != self.nbytes or not cnp.PyArray_ISCARRAY_RO(checked):
            raise ValueError("an array's memory does not match the shape that the kernel was bound for")
        return cnp.PyArray_DATA(checked)


def allocate(shape, dtype, nbytes):
    """An array of `nbytes` bytes that is not cleared. Large ones come from the pool."""
    return Layout(shape, dtype, nbytes).allocate()


def pooled_bytes():
    return pool_bytes


def set_pool_limit(Py_ssize_t limit):
    global pool_limit
    pool_limit = max(limit, 0)
    trim_pool(pool_limit)


def set_loose_fit(bint is_loose):
    """Whether a block may serve half its size, which suits results that are soon dropped."""
    global fits_loosely
    fits_loosely = is_loose


def empty_pool():
    trim_pool(0)
    with nogil:
        tk_trim_heap()
