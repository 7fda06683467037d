# Replaying the launches of a compiled function, without the GIL between them.

from cpython.exc cimport PyErr_CheckSignals

cdef enum:
    # Python handles Ctrl-C each time that the launches have moved about this much.
    BYTES_BETWEEN_SIGNALS = 64 << 20
    # A step in the wiring is its kernel, its count of inputs, the bytes that it moves, and then its slots.
    STEP_HEADER = 3


@cython.final
cdef class Sequence:
    """Launches in order, each with the slots of its output and its inputs.

    The slots count through the inputs, outputs, constants and temporaries. A temporary has an offset in an
    arena, which each call allocates for itself, so that threads can share a sequence.
    """

    cdef tuple input_layouts, output_layouts, kept
    cdef Layout arena_layout
    cdef cnp.ndarray wiring, addresses  # for a temporary, the address is its offset
    cdef Py_ssize_t first_temporary
    cdef bint is_tiny

    def __cinit__(self, list steps, list inputs, list outputs, list constants, list temporaries):
        cdef Launch launch
        cdef Layout wanted, found
        specs = [*inputs, *outputs, *constants, *[spec for spec, _ in temporaries]]
        layouts = [Layout(spec.shape, spec.dtype, spec.nbytes) for spec in specs]
        first_constant = len(inputs) + len(outputs)
        self.first_temporary = first_constant + len(constants)
        self.input_layouts = tuple(layouts[:len(inputs)])
        self.output_layouts = tuple(layouts[len(inputs):first_constant])
        addresses = [0] * first_constant
        for array in constants:
            addresses.append(<Py_ssize_t>(<Layout>layouts[len(addresses)]).data_of(array))
        size = 0
        for spec, offset in temporaries:
            if offset < 0 or offset % ALIGNMENT:
                raise RuntimeError(f"a temporary cannot lie at offset {offset}")
            addresses.append(offset)
            size = max(size, offset + spec.nbytes + ALIGNMENT)
        self.arena_layout = Layout((size,), cnp.PyArray_DescrFromType(cnp.NPY_UINT8), size)

        wiring, total = [], 0
        for launch, slots in steps:
            if len(slots) != 1 + len(launch.input_layouts) or min(slots) < 0:
                raise RuntimeError(f"the kernel {launch.name} cannot take the slots {slots}")
            if slots[0] < len(inputs) or first_constant <= slots[0] < self.first_temporary:
                raise RuntimeError(f"the kernel {launch.name} would write an input or a constant")
            moved = 0
            for wanted, slot in zip((launch.output_layout, *launch.input_layouts), slots):
                found = layouts[slot]
                if found.nbytes != wanted.nbytes or found.dtype != wanted.dtype:
                    raise RuntimeError(f"slot {slot} is not what the kernel {launch.name} was bound for")
                moved += wanted.nbytes
            wiring += [<Py_ssize_t>&launch.bound, len(slots) - 1, moved, *slots]
            total += moved
        self.is_tiny = total <= TINY_BYTES
        self.wiring = cnp.PyArray_FROM_OTF(wiring, cnp.NPY_INTP, cnp.NPY_ARRAY_CARRAY)
        self.addresses = cnp.PyArray_FROM_OTF(addresses, cnp.NPY_INTP, cnp.NPY_ARRAY_CARRAY)
        self.kept = (tuple([launch for launch, _ in steps]), tuple(constants))

    def __call__(self, *inputs):
        cdef Py_ssize_t count = cnp.PyArray_SIZE(self.addresses), i
        if len(inputs) != len(self.input_layouts):
            raise TypeError(f"the sequence takes {len(self.input_layouts)} inputs, got {len(inputs)}")
        cdef list outputs = [(<Layout>layout).allocate() for layout in self.output_layouts]
        cdef cnp.ndarray table = cnp.PyArray_NewCopy(self.addresses, cnp.NPY_CORDER), arena = None
        cdef cnp.npy_intp *slots = <cnp.npy_intp *>cnp.PyArray_DATA(table)
        cdef cnp.npy_intp start
        for i in range(len(inputs)):
            slots[i] = <cnp.npy_intp>(<Layout>self.input_layouts[i]).data_of(inputs[i])
        for i in range(len(outputs)):
            slots[len(inputs) + i] = <cnp.npy_intp>cnp.PyArray_DATA(outputs[i])
        if self.first_temporary < count:
            arena = self.arena_layout.allocate()
            start = <cnp.npy_intp>cnp.PyArray_DATA(arena)
            for i in range(self.first_temporary, count):
                slots[i] += start + (-start & (ALIGNMENT - 1))

        cdef const cnp.npy_intp *step = <cnp.npy_intp *>cnp.PyArray_DATA(self.wiring)
        cdef const cnp.npy_intp *end = step + cnp.PyArray_SIZE(self.wiring)
        while step != end:
            if self.is_tiny:
                step = run_steps(step, end, slots)
            else:
                with nogil:
                    step = run_steps(step, end, slots)
            if step == NULL:
                raise MemoryError("there is no memory left for a kernel's scratch rows")
            PyErr_CheckSignals()
        return outputs


cdef const cnp.npy_intp *run_steps(
    const cnp.npy_intp *step, const cnp.npy_intp *end, const cnp.npy_intp *slots
) noexcept nogil:
    """Gives the step to go on from, or NULL if a kernel ran out of memory."""
    cdef void *buffers[MAX_BUFFERS]
    cdef const BoundKernel *bound
    cdef Py_ssize_t moved = 0, i
    while step != end and moved < BYTES_BETWEEN_SIGNALS:
        bound = <const BoundKernel *>step[0]
        memcpy(buffers, bound.buffers, sizeof(buffers))
        buffers[0] = <void *>slots[step[STEP_HEADER]]
        for i in range(step[1]):
            buffers[bound.input_positions[i]] = <void *>slots[step[STEP_HEADER + 1 + i]]
        if bound.kernel.run(bound.params, buffers):
            return NULL
        moved += step[2]
        step += STEP_HEADER + 1 + step[1]
    return step
