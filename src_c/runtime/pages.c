#define _GNU_SOURCE /* for MAP_ANONYMOUS, also in the glibc 2.17 of wheels */
#define _DARWIN_C_SOURCE
#include "pages.h"

#include <stdlib.h>

#include "workspace.h"

/* Not in the header, since the Cython module is compiled without the sanitizer. */
#ifdef __SANITIZE_ADDRESS__
const size_t tk_block_slack = 0;
#else
const size_t tk_block_slack = 4096;
#endif

#ifdef _WIN32
#include <windows.h>

void *tk_map_pages(size_t bytes) { return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE); }

void tk_unmap_pages(void *start, size_t bytes) {
    (void)bytes;
    VirtualFree(start, 0, MEM_RELEASE);
}

#elif defined(__SANITIZE_ADDRESS__) /* it only guards the ends of what malloc gives */
void *tk_map_pages(size_t bytes) {
    void *start;
    return posix_memalign(&start, 64, bytes) ? NULL : start;
}

void tk_unmap_pages(void *start, size_t bytes) {
    (void)bytes;
    free(start);
}

#else
#include <sys/mman.h>

void *tk_map_pages(size_t bytes) {
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    enum { HUGE_PAGES_FROM = 4 << 20 }; /* as NumPy does */
    if (bytes >= HUGE_PAGES_FROM) madvise(start, bytes, MADV_HUGEPAGE);
#endif
    return start;
}

void tk_unmap_pages(void *start, size_t bytes) { munmap(start, bytes); }
#endif

#ifdef __GLIBC__
#include <malloc.h>
#endif

void tk_trim_heap(void) {
    tk_free_workspaces();
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}
