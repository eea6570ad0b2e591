/* ---- Calling the driver ---- */

static int traces, allows_device_faults;

static void *driver;

static u64 device, capability;

#if USES(ENGINE_CUFFT, ENGINE_CUDNN, fft_plan_create)
/* The simulator stands in for both libraries. */
static void *optional_library(int library) {
    static void *opened[3];
    const char *const *names = library == CUFFT ? cufft_names : cudnn_names;
    if (is_simulated) return driver;
    for (int i = 0; names[i] && !opened[library]; i++) opened[library] = dlopen(names[i], RTLD_NOW);
    if (!opened[library]) GIVE_UP("the scenario needs %s, or an older version", names[0]);
    return opened[library];
}
#endif

static void look_up(Entry *entry) {
    void *library = driver;
#if USES(ENGINE_CUFFT, ENGINE_CUDNN, fft_plan_create)
    if (entry->library != CUDA) library = optional_library(entry->library);
#endif
    entry->address = dlsym(library, entry->name);
    if (!entry->address) GIVE_UP("this version of the library has no %s", entry->name);
}

/* Every parameter is an integer or a pointer, and on 64-bit Linux each travels as one word. */
#define WORDS(...) ((const u64[13]){__VA_ARGS__})

static int invoke(Entry *entry, const u64 *w) {
    typedef int Function(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64);
    int status;
    self->words = w;
    self->call = entry;
    if (!entry->address) look_up(entry);
    for (;; sched_yield()) {
        status = ((Function *)entry->address)(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8],
                                              w[9], w[10], w[11], w[12]);
#if USES(stream_poll, event_poll)
        /* A poll counts as one call, so work that never finishes is a hang. */
        if (status == CUDA_ERROR_NOT_READY && (entry == &cuStreamQuery || entry == &cuEventQuery))
            continue;
#endif
        break;
    }
    self->call = NULL;
    self->progress++;
    return status;
}

/* Makes one of the scenario's calls, and gives its status. */
static int attempt(Entry *entry, const u64 *words) {
    int status = invoke(entry, words);
    if (traces) {
        char thread[32] = "", text[512];
        if (self != lanes) snprintf(thread, sizeof thread, "[thread %d] ", (int)(self - lanes));
        say("%s%s -> %s\n", thread, call_text(text, entry, words), status_name(entry->library, status));
    }
    return status;
}

/* What a status means in the library that gave it. */
static int means(int meaning, const Entry *entry, int code) {
    for (size_t i = 0; i < COUNT(meanings); i++)
        if (meanings[i].meaning == meaning && meanings[i].library == entry->library &&
            meanings[i].first <= code && code <= meanings[i].last) return 1;
    return 0;
}

static void look_for_exhaustion(const char *failure, int is_out_of_memory);

static void judge(Entry *entry, const u64 *words, int status) {
    char text[512], failure[700];
    if (status == 0) return;
    int is_fault = means(DEVICE_FAULT, entry, status);
    /* On a real GPU nothing may follow a device fault, even an expected one. */
    if (status == self->expected && (is_simulated || !is_fault)) longjmp(self->refused, 1);
    snprintf(failure, sizeof failure, "%s returned %s (%d)", call_text(text, entry, words),
             status_name(entry->library, status), status);
    if (entry->is_optional && !self->mistake && means(UNSUPPORTED, entry, status)) GIVE_UP("%s", failure);
#if USES(REPEAT)
    if (!is_fault && !self->mistake) look_for_exhaustion(failure, means(OUT_OF_MEMORY, entry, status));
#endif
    FAIL("status", "%s%s%s", failure, self->expected ? "; the step expects " : "",
         self->expected ? status_name(CUDA, self->expected) : "");
}

static void aside(Entry *entry, const u64 *words) {
    judge(entry, words, attempt(entry, words));
}

static void call(Entry *entry, const u64 *words) {
    aside(entry, words);
    if (self->due)
        FAIL(self->mistake ? "misuse" : "status", "%s succeeded where %s is due", entry->name,
             status_name(CUDA, self->due));
}

/* A step's own call, which is the one to fail if the step is to, and a call that only serves it. */
#define CALL(entry, ...) call(&(entry), WORDS(__VA_ARGS__))
#define ASIDE(entry, ...) aside(&(entry), WORDS(__VA_ARGS__))

static void require_answer(const char *call, const char *what, u64 found, u64 due) {
    if (found != due) FAIL("wrong-data", "%s gave the %s as %#llx where %#llx is due", call, what, found, due);
}

/* Gives the number of devices, and notes the one with this ordinal. */
static int query_devices(int ordinal) {
    int count = 0;
    ASIDE(cuDeviceGetCount, PTR(&count));
    if (count < 0 || count > 1024) FAIL("wrong-data", "the driver counts %d devices", count);
    for (int i = 0; i < count; i++) {
        int handle = 0, major = 0, minor = 0;
        char name[256] = "";
        u64 bytes = 0;
        ASIDE(cuDeviceGet, PTR(&handle), i);
        ASIDE(cuDeviceGetName, PTR(name), 255, handle);
        ASIDE(cuDeviceTotalMem_v2, PTR(&bytes), handle);
        ASIDE(cuDeviceGetAttribute, PTR(&major), 75 /* COMPUTE_CAPABILITY_MAJOR */, handle);
        ASIDE(cuDeviceGetAttribute, PTR(&minor), 76 /* COMPUTE_CAPABILITY_MINOR */, handle);
        if (i != ordinal) continue;
        device = handle, capability = major;
        say("device %d: %s, compute capability %d.%d%s\n", i, name, major, minor,
            is_simulated ? " (a simulator, no real GPU)" : "");
    }
    return count;
}
