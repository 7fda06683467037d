# The thread count of the C kernels.

cdef extern from "runtime/parallel.h":
    enum: TK_MAX_THREADS
    int tk_parallel_init()
    void tk_set_num_threads(int count, int chosen)
    int tk_get_num_threads()
    bint tk_has_openmp()


HAS_OPENMP = tk_has_openmp()
if tk_parallel_init():
    raise ImportError("the system has no room for tensorkit's fork handlers")


def set_num_threads(int count, bint chosen):
    if not 1 <= count <= TK_MAX_THREADS:
        raise ValueError(f"cannot use {count} threads")
    tk_set_num_threads(count, chosen)


def get_num_threads():
    return tk_get_num_threads()
