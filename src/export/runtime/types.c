#define _GNU_SOURCE

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <float.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* The runtime is cut down to this scenario, which can leave a name unused. */
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"
#pragma GCC diagnostic ignored "-Wunused-parameter"

/* Loops over data are optimized even in a plain build. */
#if defined(__clang__)
#define HOT
#else
#define HOT __attribute__((optimize("O3")))
#endif

typedef unsigned long long u64;
typedef long long i64;
typedef unsigned char u8;
typedef struct Resource Resource;

#define MIB (1ULL << 20)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define ROUND_UP(n, unit) (((n) + (unit) - 1) / (unit) * (unit))
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* A pointer as the word that carries it, and back. */
#define PTR(pointer) ((u64)(size_t)(pointer))
#define HOST(word) ((u8 *)(size_t)(word))

enum { FOUND = 1, BAD_USAGE = 2, CANNOT_RUN = 3 };

enum { CUDA, CUFFT, CUDNN };

/* An entry point, which is looked up by its exported name at its first call. */
typedef struct {
    const char *name, *parameters;
    int library, is_optional, may_compile;
    void *address;
} Entry;

/* A number that a step may omit. */
typedef struct { u64 value; int is_given; } Maybe;
#define GIVEN(n) {n, 1}
#define OR(maybe, otherwise) ((maybe).is_given ? (maybe).value : (otherwise))

/* A module, for GPUs of one major compute capability, or with 0 for all. */
typedef struct Image {
    int major, is_users;
    const char *bytes;
    size_t size;
    void *aligned;
    char path[32];
} Image;

/* What one thread is doing. The main thread is lane 0. */
typedef struct {
    int step, line, depth;
    const char *volatile doing;
    u64 rounds[LOOP_DEPTH + 1], barriers;
    Entry *volatile call;
    const u64 *words;
    volatile u64 progress;
    /* The status that the step expects, and the one with which its own call is due to fail. */
    int expected, due;
    jmp_buf refused;
    const char *mistake;
    Resource *contexts[65], *capture;
    int context_count, peers;
    u64 omitted_seeds, cudnn;
    u8 *scratch;
    u64 scratch_bytes;
#if USES(REPEAT)
    struct Watch *watch;
    int loops[LOOP_DEPTH + 1];
#endif
} Lane;
