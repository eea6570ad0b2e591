/* ---- Measuring memory, descriptors and time ---- */

enum { DEVICE_MEMORY, DESCRIPTORS, HOST_MEMORY, ROUND_TIME };

/* `excess` is each value less all that the scenario's holdings could explain. */
typedef struct { i64 value[3], excess[3]; u64 objects; } Reading;

/* The second number in a file of /proc. It stays open, since a leak may leave no descriptor. */
static i64 second_number(int *file, const char *path) {
    char text[128] = "";
    if (*file == 0) *file = open(path, O_RDONLY | O_CLOEXEC);
    if (pread(*file, text, sizeof text - 1, 0) <= 0 || !strchr(text, ' ')) return 0;
    return atoll(strchr(text, ' '));
}

static i64 descriptor_limit(void) {
    struct rlimit limit = {0, 0};
    getrlimit(RLIMIT_NOFILE, &limit);
    return MIN(limit.rlim_cur, 1ULL << 40);
}

static i64 open_descriptors(void) {
    struct stat folder;
    i64 count = 0;
    /* Linux 6.2 and later give the count as the folder's size. */
    if (stat("/proc/self/fd", &folder) == 0 && folder.st_size > 0) return folder.st_size;
    DIR *listing = opendir("/proc/self/fd");
    if (!listing) return descriptor_limit();
    while (readdir(listing)) count++;
    closedir(listing);
    return count;
}

static int take_reading(Reading *reading) {
    static int statm;
    u64 available = 0, total = 0;
    if (self->capture || !current_context()) return 0;
    if (invoke(&cuMemGetInfo_v2, WORDS(PTR(&available), PTR(&total)))) total = 0;
    reading->value[DEVICE_MEMORY] = total > available ? total - available : 0;
    reading->value[DESCRIPTORS] = open_descriptors();
    LOCK();
    reading->value[HOST_MEMORY] = second_number(&statm, "/proc/self/statm") * sysconf(_SC_PAGESIZE);
    reading->objects = held.objects;
    for (int measure = 0; measure < 3; measure++)
        reading->excess[measure] = reading->value[measure] -
            (measure == DESCRIPTORS ? 2 * held.objects : 2 * held.memory + held.footprint);
    UNLOCK();
    return 1;
}

static __thread int schedule;

static i64 wall_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* Nanoseconds, by a clock that stands still while this thread waits for a core. */
static i64 busy_time(void) {
    for (i64 before = -1;;) {
        i64 now = wall_time(), waited = second_number(&schedule, "/proc/thread-self/schedstat");
        if (waited == before) return now - waited;
        before = waited;
    }
}

/* How much came back between two readings, beyond what the scenario released meanwhile. */
static i64 returned_between(const Reading *earlier, const Reading *later, int measure) {
    i64 fall = earlier->value[measure] - later->value[measure];
    i64 released = fall - (earlier->excess[measure] - later->excess[measure]);
    /* The estimate of what the scenario holds counts each byte twice. */
    return fall - (measure == DESCRIPTORS ? 0 : MAX(released, 0) / 2);
}

/* The growth since `earlier` that is not the scenario's. */
static i64 growth_since(const Reading *earlier, const Reading *now, int measure) {
    return MIN(now->value[measure] - earlier->value[measure], now->excess[measure] - earlier->excess[measure]);
}
