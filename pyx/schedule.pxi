# The loop over the steps of a program of core/steps.py, each of which allocates its own output.


@cython.final
cdef class Entry:
    """A launch or a check, with its slots. A check has the output -1."""

    cdef object function
    cdef Launch launch  # the function, if it is one
    cdef tuple inputs, freed
    cdef Py_ssize_t output


cdef int call_entry(Entry entry, list buffers) except -1:
    cdef tuple inputs = PyTuple_New(len(entry.inputs))
    cdef Py_ssize_t i, slot
    for i in range(len(entry.inputs)):
        slot = entry.inputs[i]
        put(inputs, i, buffers[slot])
    if entry.output < 0:
        PyObject_Call(entry.function, inputs, NULL)
    elif buffers[entry.output] is not None:
        entry.function.into(buffers[entry.output], *inputs)
    else:
        buffers[entry.output] = PyObject_Call(entry.function, inputs, NULL)
    return 0


@cython.final
cdef class Schedule:
    """Steps as (function, inputs, output or None, slots to free), and a buffer or None for each slot."""

    cdef list entries, slots
    cdef Py_ssize_t arity, result

    def __cinit__(self, Py_ssize_t arity, list steps, list slots not None, Py_ssize_t result):
        cdef Entry entry
        self.arity, self.entries, self.slots, self.result = arity, [], slots, result
        for function, inputs, output, freed in steps:
            entry = Entry.__new__(Entry)
            entry.function, entry.inputs, entry.freed = function, tuple(inputs), tuple(freed)
            entry.output = -1 if output is None else output
            if type(function) is Launch and output is not None and len(entry.inputs) <= MAX_BUFFERS:
                entry.launch = function
            self.entries.append(entry)

    def __call__(self, *inputs):
        if len(inputs) != self.arity:
            raise TypeError(f"the program takes {self.arity} inputs, got {len(inputs)}")
        cdef list buffers = self.slots[:]
        for i in range(self.arity):
            buffers[i] = inputs[i]
        self.fill(buffers)
        return buffers[self.result]

    cdef int fill(self, list buffers) except -1:
        cdef Entry entry
        cdef PyObject *items[MAX_BUFFERS]
        cdef Py_ssize_t i, slot
        for entry in self.entries:
            if entry.launch is not None and buffers[entry.output] is None:
                for i in range(len(entry.inputs)):  # `buffers` is this call's own, and keeps them alive
                    slot = entry.inputs[i]
                    given = buffers[slot]
                    items[i] = <PyObject *>given
                given = None
                buffers[entry.output] = entry.launch.launch(items, len(entry.inputs))
            else:
                call_entry(entry, buffers)
            for slot in entry.freed:  # so that the next step can reuse a temporary's memory
                buffers[slot] = None
            PyErr_CheckSignals()
        return 0


@cython.final
cdef class View:
    """Gives a C-contiguous array another shape, in a third of the time of `reshape`."""

    cdef Layout layout

    def __cinit__(self, spec):
        self.layout = Layout(spec.shape, spec.dtype, spec.nbytes)

    def __call__(self, array):
        cdef Layout layout = self.layout
        cdef void *data = layout.data_of(array)
        view = cnp.PyArray_SimpleNewFromData(layout.rank, layout.shape, layout.dtype.type_num, data)
        if not cnp.PyArray_ISWRITEABLE(array):
            cnp.PyArray_CLEARFLAGS(view, cnp.NPY_ARRAY_WRITEABLE)
        cnp.set_array_base(view, array)
        return view
