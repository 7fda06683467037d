# What core/dispatch.py does for every call, and what in Python would be a third of a tiny op's time.

from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_New, PyTuple_SET_ITEM
from libc.math cimport signbit


cdef extern from "Python.h":
    object PyObject_Call(object function, object args, void *kwargs)


cdef enum:  # the first fields of a Call, which is a tuple. By name, each would take as long as a tiny kernel
    CALL_RUN
    CALL_OUTPUT
    CALL_BACKEND


cdef inline object field(call, Py_ssize_t at):
    return <object>PyTuple_GET_ITEM(call, at)


cdef inline void put(tuple items, Py_ssize_t at, value) noexcept:
    Py_INCREF(value)
    PyTuple_SET_ITEM(items, at, value)


cdef bint surely_same(a, b) except -1:
    """For attrs that are known to be equal."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if type(a) is float:
        return (signbit(<double>a) != 0) == (signbit(<double>b) != 0)
    return type(a) is int or type(a) is str


@cython.binding(False)
def find_call(calls, name, backend, inputs, attrs, tuple direct, /):
    """The cached call and its inputs' buffers. None if there is none, or an input is no tensor.

    With `direct`, which core/dispatch.py describes, a call that has a backend is run, and gives its tensor.
    """
    cdef bint has_arrays = False
    if not (isinstance(calls, dict) and type(inputs) is dict and (attrs is None or type(attrs) is dict)):
        return None
    cdef dict tensors = inputs, options = attrs
    cdef Py_ssize_t count = len(tensors), attr_count = 0 if options is None else len(options), i = 0
    cdef tuple key = PyTuple_New(2 + 2 * count + attr_count), buffers = PyTuple_New(count)
    put(key, 0, name)
    put(key, 1, backend)
    try:
        for label, x in tensors.items():
            if i == count:
                return None
            if type(x) is not cnp.ndarray:
                spec, data = x._spec, x._data
            elif direct is not None and cnp.PyArray_ISCARRAY_RO(x) and x.dtype in direct[1]:
                spec, data, has_arrays = spec_of(x.shape, x.dtype), x, True
            else:
                return None
            put(key, 2 + 2 * i, label)
            put(key, 3 + 2 * i, spec)
            put(buffers, i, data)
            i += 1
        if i != count or (attr_count and len(options) != attr_count):  # another thread has changed them
            return None
        if attr_count:
            i = 2 + 2 * count
            for label, value in options.items():
                put(key, i, (label, value))
                i += 1
        call = (<dict>calls).get(key)
    except (AttributeError, TypeError):  # an input is a number or a list, or an attr cannot be hashed
        return None
    if not isinstance(call, tuple):
        return None
    if attr_count:
        for label, value in call.ambiguous:
            if not surely_same(options[label], value):
                return None
    if direct is None or field(call, CALL_BACKEND) is None:
        return None if has_arrays else (call, buffers)
    try:
        data = PyObject_Call(field(call, CALL_RUN), buffers, NULL)
    except Exception as error:
        call, _, data = direct[0](call, buffers, error, ())
    return new_tensor(data, field(call, CALL_OUTPUT))
