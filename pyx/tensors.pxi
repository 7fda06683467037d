# Making and reading a Tensor, which is a class of core/tensor.py, through the offsets of its slots.

from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF


cdef extern from "Python.h":
    """
    #include <structmember.h>

    #define tk_slot_offset(descriptor) (((PyMemberDescrObject *)(descriptor))->d_member->offset)
    """
    Py_ssize_t tk_slot_offset(descriptor)
    object PyType_GenericAlloc(PyTypeObject *cls, Py_ssize_t items)


# From `start_tensors`.
cdef type tensor_class
cdef Py_ssize_t data_offset, spec_offset, id_offset
cdef dict known_specs
cdef object spec_of, host
# Of the latest array that was wrapped, since the next is often like it.
cdef Layout last_layout = Layout((), cnp.PyArray_DescrFromType(cnp.NPY_OBJECT), 0)
cdef object last_spec


def start_tensors(type tensor not None, plan):
    global tensor_class, data_offset, spec_offset, id_offset, known_specs, spec_of, host
    tensor_class, known_specs, spec_of, host = tensor, plan._specs, plan.spec_of, plan.HOST
    data_offset, spec_offset = tk_slot_offset(tensor._data), tk_slot_offset(tensor._spec)
    id_offset = tk_slot_offset(tensor._id)


cdef inline PyObject **member(x, Py_ssize_t offset) noexcept:
    return <PyObject **>(<char *><PyObject *>x + offset)


cdef inline void set_member(x, Py_ssize_t offset, value) noexcept:
    Py_INCREF(value)
    member(x, offset)[0] = <PyObject *>value


cpdef object new_tensor(data, spec):
    out = PyType_GenericAlloc(<PyTypeObject *>tensor_class, 0)
    set_member(out, data_offset, data)
    set_member(out, spec_offset, spec)
    set_member(out, id_offset, 0)
    return out


@cython.binding(False)
@cython.always_allow_keywords(False)
def wrap(array, /):
    """core/tensor.py's, without its three frames."""
    global last_spec
    if last_spec is not None and type(array) is cnp.ndarray and last_layout.describes(<cnp.ndarray>array):
        return new_tensor(array, last_spec)
    key = array.shape, array.dtype, host
    spec = known_specs.get(key) or spec_of(*key)
    last_layout.set(key[0], key[1], spec.nbytes)
    last_spec = spec
    return new_tensor(array, spec)


@cython.binding(False)
@cython.always_allow_keywords(False)
def plain_dtype(values, /):
    """core/dtypes.py's."""
    if type(values) is cnp.ndarray and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>values):
        return <object>cnp.PyArray_DESCR(<cnp.ndarray>values)
    return None
