# Drawing from a NumPy Generator's bits. core/variates.py chooses between this and its own methods.

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport uint32_t, uint64_t


cdef extern from "numpy/random/bitgen.h":
    ctypedef struct bitgen_t:
        void *state
        uint32_t (*next_uint32)(void *state) noexcept nogil
        double (*next_double)(void *state) noexcept nogil


cdef extern from "runtime/draws.h" nogil:
    ctypedef struct tk_bits:
        void *state
        uint32_t (*next_word)(void *state) noexcept nogil
        double (*next_double)(void *state) noexcept nogil

    ctypedef struct tk_layer:
        pass

    enum:
        TK_LAYERS

    void tk_draw_uniform(tk_bits bits, void *out, int64_t count, int64_t itemsize)
    void tk_draw_normal(tk_bits bits, float *out, int64_t count, const tk_layer *layers)
    void tk_draw_integers(tk_bits bits, void *out, int64_t count, int64_t size, int64_t low, uint64_t span)


@cython.final
cdef class Draw:
    """Normal floats if there are `layers`, integers if there is a `span`, and otherwise uniform floats."""

    cdef Layout layout
    cdef bytes layers
    cdef const tk_layer *table
    cdef int64_t count, itemsize, low
    cdef uint64_t span

    def __cinit__(self, spec, bytes layers=None, int64_t low=0, uint64_t span=0):
        self.layout = Layout(spec.shape, spec.dtype, spec.nbytes)
        self.count, self.itemsize, self.low, self.span = spec.size, spec.dtype.itemsize, low, span
        if self.itemsize < 4 and (layers or not span):
            raise TypeError(f"floats cannot be drawn as {spec.dtype}")
        if layers:
            if len(layers) != TK_LAYERS * sizeof(tk_layer):
                raise ValueError(f"a ziggurat has {TK_LAYERS} layers")
            self.layers, self.table = layers, <const tk_layer *><char *>layers

    def __call__(self, generator, /):
        stream = generator.bit_generator
        cdef bitgen_t *source = <bitgen_t *>PyCapsule_GetPointer(stream.capsule, "BitGenerator")
        cdef tk_bits bits = tk_bits(source.state, source.next_uint32, source.next_double)
        out = self.layout.allocate()
        cdef void *data = cnp.PyArray_DATA(out)
        with stream.lock:
            if self.layout.nbytes <= TINY_BYTES:
                self.fill(bits, data)
            else:
                with nogil:
                    self.fill(bits, data)
        return out

    cdef void fill(self, tk_bits bits, void *out) noexcept nogil:
        if self.table != NULL:
            tk_draw_normal(bits, <float *>out, self.count, self.table)
        elif self.span:
            tk_draw_integers(bits, out, self.count, self.itemsize, self.low, self.span)
        else:
            tk_draw_uniform(bits, out, self.count, self.itemsize)
