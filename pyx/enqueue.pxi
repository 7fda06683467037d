# Launching an OpenCL kernel. backends/opencl/runtime/enqueue.py says why, and finds the two functions.

from libc.stdint cimport int32_t, uint32_t

ctypedef int32_t (*SetKernelArg)(void *kernel, uint32_t index, size_t size, void *value) noexcept nogil
ctypedef int32_t (*EnqueueNDRangeKernel)(
    void *queue, void *kernel, uint32_t rank, size_t *offset, size_t *items, size_t *group,
    uint32_t waits, void *waited, void *event,
) noexcept nogil


@cython.final
@cython.binding(False)
cdef class Enqueue:
    """Takes a kernel's first arguments, as buffers. After an error they go to `retry`, which raises it."""

    cdef SetKernelArg set_arg
    cdef EnqueueNDRangeKernel enqueue
    cdef void *queue
    cdef void *kernel
    cdef size_t items[3]
    cdef size_t group[3]
    cdef uint32_t rank
    cdef object retry  # also keeps the queue and the kernel alive

    def __cinit__(self, tuple addresses not None, tuple items not None, tuple group not None, retry):
        cdef uintptr_t set_arg, enqueue, queue, kernel
        if not 1 <= len(items) == len(group) <= 3:
            raise ValueError("a launch has one to three axes")
        set_arg, enqueue, queue, kernel = addresses
        self.set_arg, self.enqueue = <SetKernelArg>set_arg, <EnqueueNDRangeKernel>enqueue
        self.queue, self.kernel, self.rank, self.retry = <void *>queue, <void *>kernel, len(items), retry
        for axis in range(self.rank):
            self.items[axis], self.group[axis] = items[axis], group[axis]

    def run(self, tuple buffers not None, /):
        cdef uintptr_t memory
        cdef uint32_t index = 0
        cdef int32_t status = 0
        for buffer in buffers:
            memory = buffer.address
            status = status or self.set_arg(self.kernel, index, sizeof(memory), &memory)
            index += 1
        if not status:
            with nogil:  # a full queue makes it wait
                status = self.enqueue(
                    self.queue, self.kernel, self.rank, NULL, self.items, self.group, 0, NULL, NULL
                )
        if status:
            self.retry(buffers)
