# `named_errors` of core/checks.py, which in Python takes longer than a tiny kernel does.

cdef object name_error


def start_errors(function):
    global name_error
    name_error = function


@cython.final
@cython.no_gc
@cython.freelist(8)
@cython.binding(False)
cdef class NamedErrors:
    cdef str op

    def __cinit__(self, op, /):
        self.op = op if type(op) is str else str(op)

    def __enter__(self):
        pass

    def __exit__(self, kind, error, traceback, /):
        if error is not None:
            name_error(self.op, error, traceback)
