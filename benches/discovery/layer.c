/* Faults in a thin layer over libsimcuda.so, of which cushake sees only the C interface.
 * A macro chooses one. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>

typedef unsigned long long u64;

#define NEXT(name) ({ static void *next; if (!next) next = dlsym(RTLD_NEXT, #name); (__typeof__(&name))next; })
enum { OPERATING_SYSTEM = 304 };

/* What is counted ends with its context. */
static atomic_int first, second;

int cuCtxDestroy_v2(u64 context) {
    first = second = 0;
    return NEXT(cuCtxDestroy_v2)(context);
}

#ifdef ROUNDS
/* The 20,000th stream that a context destroys crashes. */
int cuStreamDestroy_v2(u64 stream) {
    if (++first == 20000) abort();
    return NEXT(cuStreamDestroy_v2)(stream);
}
#endif

#ifdef SIZE
/* A memset of more than 3 MiB leaves out its last byte. */
int cuMemsetD8_v2(u64 to, unsigned char value, size_t count) {
    return NEXT(cuMemsetD8_v2)(to, value, count - (count > 3 << 20));
}
#endif

#ifdef SIX
/* A sixth live event is refused. */
int cuEventCreate(u64 *event, unsigned flags) {
    if (first == 5) return OPERATING_SYSTEM;
    first++;
    return NEXT(cuEventCreate)(event, flags);
}

int cuEventDestroy_v2(u64 event) {
    first--;
    return NEXT(cuEventDestroy_v2)(event);
}
#endif

#ifdef PAIR
/* A copy on the device fails while a library and a pool are both alive. */
int cuLibraryLoadData(u64 a, u64 b, u64 c, u64 d, u64 e, u64 f, u64 g, u64 h) {
    first++;
    return NEXT(cuLibraryLoadData)(a, b, c, d, e, f, g, h);
}

int cuLibraryUnload(u64 library) {
    first--;
    return NEXT(cuLibraryUnload)(library);
}

int cuMemPoolCreate(u64 *pool, const void *properties) {
    second++;
    return NEXT(cuMemPoolCreate)(pool, properties);
}

int cuMemPoolDestroy(u64 pool) {
    second--;
    return NEXT(cuMemPoolDestroy)(pool);
}

int cuMemcpyDtoD_v2(u64 to, u64 from, size_t bytes) {
    return first > 0 && second > 0 ? OPERATING_SYSTEM : NEXT(cuMemcpyDtoD_v2)(to, from, bytes);
}
#endif

#ifdef CHANCE
#include <sys/random.h>

/* One in a hundred waits for an event fails. */
int cuEventSynchronize(u64 event) {
    unsigned dice = 1;
    if (getrandom(&dice, sizeof dice, 0) > 0 && dice % 100 == 0) return OPERATING_SYSTEM;
    return NEXT(cuEventSynchronize)(event);
}
#endif
