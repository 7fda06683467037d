# The way from a public op's arguments straight to its launches. core/shortcuts.py explains and records them.

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.dict cimport PyDict_GetItemWithError
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.ref cimport Py_DECREF
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.string cimport memcmp

from types import FunctionType


cdef extern from "Python.h":
    """
    /* Cython has no way to declare that instances are called, and bound, as functions are. */
    static void tk_call_as_function(PyObject *instance, void *field) {
        Py_TYPE(instance)->tp_vectorcall_offset = (char *)field - (char *)instance;
        Py_TYPE(instance)->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR;
    }
    """
    void tk_call_as_function(instance, void *field)
    Py_ssize_t PyVectorcall_NARGS(size_t count)
    object PyObject_Vectorcall(function, PyObject **args, size_t count, PyObject *names)
    object PyVectorcall_Call(function, args, kwargs)
    object PyMethod_New(function, instance)
    bint is_ascii "PyUnicode_IS_ASCII"(text)
    int PyContextVar_Get(variable, PyObject *default, PyObject **value) except -1


cdef enum:
    KEY_WORDS = 96
    KEY_DEPTH = 4
    CALLS_AFTER_A_FAULT = 100

cdef enum:  # the low bits of the word that starts a value in a key. Those of an address are 0
    KEY_INT = 1
    KEY_FLOAT
    KEY_TEXT
    KEY_TUPLE
    KEY_LIST
    KEY_SLICE
    KEY_ARRAY

cdef struct Key:
    Py_ssize_t size, arity
    int64_t words[KEY_WORDS]
    PyObject *operands[KEY_WORDS]  # its tensors and arrays: each takes a word, and is held until `release`

# From `start_shortcuts`.
cdef object current_state, plain_state, note_call, known_faults
cdef dict context_names, shortcuts
cdef set open_tapes, open_traces


def start_shortcuts(context, set traces not None, dict table not None, note, faults):
    global current_state, plain_state, context_names
    global open_tapes, open_traces, shortcuts, note_call, known_faults
    current_state, plain_state, context_names = context.current, context.PLAIN, vars(context)
    open_tapes, open_traces, shortcuts, note_call, known_faults = context.tapes, traces, table, note, faults


cdef inline PyObject *buffer_of(PyObject *operand) noexcept:
    return member(<object>operand, data_offset)[0] if type(<object>operand) is tensor_class else operand


cdef inline void release(Key *key) noexcept:
    for i in range(key.arity):
        Py_DECREF(<object>key.operands[i])


cdef inline bint add_word(Key *key, int64_t word) noexcept:
    if key.size == KEY_WORDS:
        return False
    key.words[key.size] = word
    key.size += 1
    return True


cdef inline bint add_address(Key *key, PyObject *value) noexcept:
    return add_word(key, <int64_t><uintptr_t>value)


cdef inline bint add_operand(Key *key, operand, int64_t word) noexcept:
    if not add_word(key, word):
        return False
    Py_INCREF(operand)
    key.operands[key.arity] = <PyObject *>operand
    key.arity += 1
    return True


cdef bint add_counts(Key *key) except -1:
    """How many elements are true, for each operand of bools after the first."""
    for i in range(1, key.arity):
        array = <cnp.ndarray>buffer_of(key.operands[i])
        if cnp.PyArray_TYPE(array) == cnp.NPY_BOOL and not add_word(key, count_true(array)):
            return False
    return True


cdef bint add_value(Key *key, value, int depth) except -1:
    """Whether a value has a key."""
    cdef PyObject *data
    cdef const char *text
    cdef Py_ssize_t size, i
    cdef int overflow
    cdef int64_t word
    cdef double number
    if type(value) is tensor_class:
        data = member(value, data_offset)[0]
        if data == NULL or type(<object>data) is not cnp.ndarray:
            return False
        return add_operand(key, value, <int64_t><uintptr_t>member(value, spec_offset)[0])
    if type(value) is int:
        word = PyLong_AsLongLongAndOverflow(value, &overflow)
        return not overflow and add_word(key, KEY_INT) and add_word(key, word)
    if type(value) is float:
        number = value
        memcpy(&word, &number, sizeof(word))
        return add_word(key, KEY_FLOAT) and add_word(key, word)
    if value is None or type(value) is bool or value is Ellipsis:
        return add_address(key, <PyObject *>value)
    if type(value) is str:
        if len(<str>value) > 8 * (KEY_WORDS - key.size - 2) or not is_ascii(value):
            return False
        text = PyUnicode_AsUTF8AndSize(value, &size)
        add_word(key, KEY_TEXT | size << 8)
        key.words[key.size + size // 8] = 0
        memcpy(&key.words[key.size], text, size)
        key.size += size // 8 + 1
        return True
    if type(value) is tuple or type(value) is list:
        if depth == KEY_DEPTH:
            return False
        add_word(key, (KEY_TUPLE if type(value) is tuple else KEY_LIST) | len(value) << 8)
        for item in value:
            if not add_value(key, item, depth + 1):
                return False
        return key.size < KEY_WORDS
    if type(value) is slice:
        return (
            depth < KEY_DEPTH
            and add_word(key, KEY_SLICE)
            and add_value(key, (<slice>value).start, depth + 1)
            and add_value(key, (<slice>value).stop, depth + 1)
            and add_value(key, (<slice>value).step, depth + 1)
        )
    if type(value) is cnp.ndarray:
        # Some ops tell a list of arrays from one of tensors, and take an array of rank 0 for a number.
        size = cnp.PyArray_NDIM(value)
        if depth or not size or not cnp.PyArray_ISCARRAY_RO(value):
            return False
        add_operand(key, value, KEY_ARRAY | size << 8 | <int64_t>cnp.PyArray_TYPE(value) << 16)
        for i in range(size):
            add_word(key, cnp.PyArray_DIM(value, i))
        return key.size < KEY_WORDS
    return (type(value) is type or isinstance(value, cnp.dtype)) and add_address(key, <PyObject *>value)


cdef bytes key_of(Key *key, Op op, PyObject **args, Py_ssize_t count, PyObject *names):
    """All that a call's launches depend on. None if it has to go through the dispatcher."""
    cdef PyObject *found
    cdef Py_ssize_t i
    key.size = key.arity = 0
    if len(open_tapes) or len(open_traces):
        return None
    PyContextVar_Get(current_state, NULL, &found)
    state = <object>found
    Py_DECREF(state)
    if state is not plain_state and state.profiles:
        return None
    backend = None if state is plain_state else state.backend
    if backend is None:
        backend = context_names["default_backend"]
    add_address(key, <PyObject *>op)
    if backend != "auto" and not add_value(key, backend, 0):
        return None
    add_word(key, count << 8 | KEY_INT)
    if names != NULL:
        count += len(<tuple>names)
        if not add_value(key, <object>names, 0):
            return None
    for i in range(count):
        if not add_value(key, <object>args[i], 0):
            return None
    if op.counts_masks and not add_counts(key):
        return None
    cdef Py_ssize_t size = key.size * sizeof(int64_t)
    if len(op.last_key) != size or memcmp(<char *>op.last_key, key.words, size):
        op.last_key = PyBytes_FromStringAndSize(<char *>key.words, size)
    return op.last_key


@cython.final
cdef class Shortcut:
    """A call's steps, and its results as (slot, spec). A result with no spec is that operand itself.

    `pack` makes the op's result from a list of them, or is None for one tensor. `kept` holds the objects
    whose addresses are in the key.
    """

    cdef Schedule schedule
    cdef list results
    cdef object pack, kept
    cdef Launch launch  # if that is all there is: it takes the operands in order, and gives the result
    cdef object spec

    def __cinit__(self, Schedule schedule not None, list results not None, pack, kept):
        self.schedule, self.results, self.pack, self.kept = schedule, results, pack, kept
        if pack is None and len(schedule.entries) == 1:
            entry, (slot, spec) = <Entry>schedule.entries[0], results[0]
            is_plain = entry.inputs == tuple(range(schedule.arity)) and entry.output == slot
            if is_plain and type(entry.function) is Launch:
                self.launch, self.spec = entry.function, spec

    def __len__(self):
        return len(self.schedule.entries)

    cdef object take(self, Key *key):
        cdef PyObject *inputs[KEY_WORDS]
        cdef Py_ssize_t i
        if self.launch is not None:
            for i in range(key.arity):
                inputs[i] = buffer_of(key.operands[i])
            return new_tensor(self.launch.launch(inputs, key.arity), self.spec)
        cdef list buffers = self.schedule.slots[:]
        for i in range(key.arity):
            buffers[i] = <object>buffer_of(key.operands[i])
        self.schedule.fill(buffers)
        if self.pack is None:
            return result_of(self.results[0], key, buffers)
        return self.pack([result_of(result, key, buffers) for result in self.results])


cdef inline object result_of(tuple result, Key *key, list buffers):
    cdef Py_ssize_t slot = result[0]
    return <object>key.operands[slot] if result[1] is None else new_tensor(buffers[slot], result[1])


cdef object call_op(op, PyObject **args, size_t flagged_count, PyObject *names):
    cdef Py_ssize_t count = PyVectorcall_NARGS(flagged_count), i
    cdef Key parts
    cdef PyObject *entry
    try:
        key = key_of(&parts, <Op>op, args, count, names)
        entry = NULL if key is None else PyDict_GetItemWithError(shortcuts, key)
        found = 0 if entry == NULL else <object>entry
        if type(found) is Shortcut:
            try:
                return (<Shortcut>found).take(&parts)
            except known_faults:
                # The op meets the same fault, and has the words or the remedy for it. The next calls may too.
                shortcuts[key] = -CALLS_AFTER_A_FAULT
    finally:
        release(&parts)
    out = PyObject_Vectorcall((<Op>op).function, args, flagged_count, names)
    if key is not None and type(found) is int:
        labels = () if names == NULL else <tuple>names
        note_call(op, key, [<object>args[i] for i in range(count + len(labels))], labels, out)
    return out


@cython.final
cdef class Op:
    """Stands for a function, and takes the shortcut of a call that has one."""

    cdef void *vectorcall
    cdef object function
    cdef readonly bint counts_masks
    cdef bytes last_key  # which knows its hash already
    cdef object __weakref__
    cdef dict __dict__

    def __cinit__(self, function, bint counts_masks):
        self.function, self.vectorcall, self.last_key = function, <void *>call_op, b""
        self.counts_masks = counts_masks
        tk_call_as_function(self, &self.vectorcall)

    def __call__(self, /, *args, **kwargs):
        return PyVectorcall_Call(self, args, kwargs)

    def __get__(self, instance, owner):
        return self if instance is None else PyMethod_New(self, instance)

    def __getattr__(self, name):
        return getattr(self.function, name)

    def __reduce__(self):
        return self.__qualname__

    def __repr__(self):
        return repr(self.function)

    @property
    def __class__(self):  # for `inspect`, `help` and `doctest`
        return FunctionType

    def _key(self, list values not None, tuple labels not None):
        """The key of a call, whose last values go by those labels."""
        if len(labels) > len(values):
            raise ValueError("there are more labels than values")
        cdef tuple args = tuple(values)
        cdef PyObject *names = <PyObject *>labels if labels else NULL
        cdef Key parts
        try:
            return key_of(&parts, self, PySequence_Fast_ITEMS(args), len(args) - len(labels), names)
        finally:
            release(&parts)
