# Where a mask is true. The results' sizes depend on its values, so these are no kernels.

from libc.stdint cimport int32_t, uint8_t, uint64_t


cdef extern from "numpy/arrayobject.h":
    Py_ssize_t PyArray_CountNonzero(cnp.ndarray array) except -1


cdef const uint8_t *flags_of(cnp.ndarray mask) except NULL:
    if cnp.PyArray_TYPE(mask) != cnp.NPY_BOOL or not cnp.PyArray_ISCARRAY_RO(mask):
        raise TypeError("a mask must be a contiguous array of bools")
    return <const uint8_t *>cnp.PyArray_DATA(mask)


cdef Py_ssize_t count_true(cnp.ndarray mask) except -1:
    cdef const uint8_t *flags = flags_of(mask)
    cdef Py_ssize_t size = cnp.PyArray_SIZE(mask), count = 0
    if size > 64:  # NumPy takes longer to start, and is then far quicker
        return PyArray_CountNonzero(mask)
    for at in range(size):
        count += flags[at] != 0
    return count


cdef inline bint has_eight_false(const uint8_t *flags, Py_ssize_t left) noexcept:
    cdef uint64_t word = 1
    if left >= 8:
        memcpy(&word, flags, 8)
    return word == 0


@cython.binding(False)
@cython.always_allow_keywords(False)
def true_places(cnp.ndarray mask not None, /):
    """`np.flatnonzero`, as int64."""
    cdef const uint8_t *flags = flags_of(mask)
    cdef cnp.npy_intp count = count_true(mask)
    cdef Py_ssize_t size = cnp.PyArray_SIZE(mask), found = 0, at = 0, end
    out = cnp.PyArray_SimpleNew(1, &count, cnp.NPY_INT64)
    cdef int64_t *places = <int64_t *>cnp.PyArray_DATA(out)
    while at < size and found < count:
        end = min(at + 8, size)
        if not has_eight_false(flags + at, size - at):
            while at < end and found < count:  # the next overwrites a false one, which spares a branch
                places[found] = at
                found += flags[at] != 0
                at += 1
        at = end
    return out if found == count else out[:found]  # another thread may have edited the mask


@cython.binding(False)
@cython.cdivision(True)
def true_coordinates(cnp.ndarray mask not None, /):
    """`np.argwhere`, for a mask whose sizes fit int32."""
    cdef cnp.ndarray flat = true_places(mask)
    cdef const int64_t *places = <int64_t *>cnp.PyArray_DATA(flat)
    cdef cnp.npy_intp[2] shape = [cnp.PyArray_SIZE(flat), cnp.PyArray_NDIM(mask)]
    cdef cnp.npy_intp *sizes = cnp.PyArray_DIMS(mask)
    cdef Py_ssize_t i, axis
    cdef int64_t rest
    out = cnp.PyArray_SimpleNew(2, shape, cnp.NPY_INT32)
    cdef int32_t *row = <int32_t *>cnp.PyArray_DATA(out)
    for i in range(shape[0] if shape[1] else 0):
        rest = places[i]
        for axis in range(shape[1] - 1, 0, -1):
            row[axis], rest = <int32_t>(rest % sizes[axis]), rest // sizes[axis]
        row[0] = <int32_t>rest
        row += shape[1]
    return out
