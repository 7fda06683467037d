# Calling a C kernel. backends/cpu/boundary.py checks the arguments against its declarations.

from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport int64_t
from libc.string cimport memcpy


cdef extern from "runtime/dispatch.h":
    ctypedef struct tk_kernel:
        const char *name
        const char *params
        const char *buffers
        int (*run)(const void *params, const void *buffers) nogil

    ctypedef struct tk_constant:
        const char *name
        int64_t value

    ctypedef struct tk_record:
        const char *name
        const char *fields

    const tk_constant *tk_dtypes
    const tk_constant *tk_constants
    const tk_record *tk_records
    const char *tk_isa_name(int isa)
    const tk_kernel *tk_find_kernel(int isa, const char *name)


cdef enum:
    MAX_PARAMS = 64
    MAX_BUFFERS = 32
    # A kernel whose buffers are this small ends sooner than the GIL can be handed over and taken back.
    TINY_BYTES = 2048


cdef const tk_kernel *find_kernel(str name, str isa) except NULL:
    cdef const tk_kernel *kernel = tk_find_kernel(ISAS.index(isa), name.encode())
    if kernel == NULL:
        raise RuntimeError(f"the C extension has no kernel {name}: rebuild it")
    return kernel


def declarations(str name):
    """The text of a kernel's TK_PARAMS and TK_BUFFERS."""
    kernel = find_kernel(name, ISAS[0])
    return kernel.params.decode(), kernel.buffers.decode()


cdef struct BoundKernel:
    const tk_kernel *kernel
    int64_t params[MAX_PARAMS]
    void *buffers[MAX_BUFFERS]  # those of the tables are filled in once, and the rest are NULL
    int input_positions[MAX_BUFFERS]


@cython.final
cdef class Launch:
    """A C kernel bound to a plan. The keys of `inputs` and `tables` are positions among its buffers."""

    cdef BoundKernel bound
    cdef tuple input_layouts
    cdef Layout output_layout
    cdef bint is_tiny
    cdef readonly str name
    cdef readonly object output
    cdef readonly tuple tables

    def __cinit__(self, str name, str isa, list params, output, dict inputs, dict tables):
        cdef cnp.ndarray table
        if len(params) > MAX_PARAMS or not all([0 < at < MAX_BUFFERS for at in (*inputs, *tables)]):
            raise RuntimeError(f"the C kernel {name} has too many parameters or buffers")
        self.bound.kernel = find_kernel(name, isa)
        for i, value in enumerate(params):
            self.bound.params[i] = value
        for i, at in enumerate(inputs):
            self.bound.input_positions[i] = at
        for at, table in tables.items():
            self.bound.buffers[at] = cnp.PyArray_DATA(table)
        self.input_layouts = tuple([Layout(spec.shape, spec.dtype, spec.nbytes) for spec in inputs.values()])
        self.output_layout = Layout(output.shape, output.dtype, output.nbytes)
        self.is_tiny = sum([spec.nbytes for spec in (output, *inputs.values())]) <= TINY_BYTES
        self.name, self.output, self.tables = name, output, tuple(tables.values())

    def __call__(self, *inputs):
        return self.launch(PySequence_Fast_ITEMS(inputs), len(inputs))

    cdef object launch(self, PyObject **inputs, Py_ssize_t count):
        out = self.output_layout.allocate()
        self.run(cnp.PyArray_DATA(out), inputs, count)
        return out

    def into(self, out, /, *inputs):
        data = self.output_layout.data_of(out)
        if not cnp.PyArray_ISWRITEABLE(out):
            raise ValueError("the array for the kernel's output is read-only")
        self.run(data, PySequence_Fast_ITEMS(inputs), len(inputs))

    cdef int run(self, void *out, PyObject **inputs, Py_ssize_t count) except -1:
        cdef void *buffers[MAX_BUFFERS]
        cdef Py_ssize_t i
        cdef int status
        cdef PyObject **layouts = PySequence_Fast_ITEMS(self.input_layouts)
        if count != len(self.input_layouts):
            raise TypeError(f"the kernel takes {len(self.input_layouts)} inputs, got {count}")
        memcpy(buffers, self.bound.buffers, sizeof(buffers))
        buffers[0] = out
        for i in range(count):
            buffers[self.bound.input_positions[i]] = (<Layout>layouts[i]).data_of(<object>inputs[i])
        if self.is_tiny:
            status = self.bound.kernel.run(self.bound.params, buffers)
        else:
            with nogil:
                status = self.bound.kernel.run(self.bound.params, buffers)
        if status:
            raise MemoryError("there is no memory left for the kernel's scratch rows")
        return 0


cdef tuple supported_isas():
    names = []
    while tk_isa_name(len(names)) != NULL:
        names.append(tk_isa_name(len(names)).decode())
    return tuple(names)


cdef dict exported_constants(const tk_constant *entry):
    values = {}
    while entry.name != NULL:
        values[entry.name.decode()] = entry.value
        entry += 1
    return values


cdef dict exported_records(const tk_record *entry):
    fields = {}
    while entry.name != NULL:
        fields[entry.name.decode()] = tuple(entry.fields.decode().replace(" ", "").split(","))
        entry += 1
    return fields


ISAS = supported_isas()
DTYPE_CODES = exported_constants(tk_dtypes)
CONSTANTS = exported_constants(tk_constants)
RECORDS = exported_records(tk_records)
