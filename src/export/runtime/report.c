/* ---- Saying what went wrong ---- */

static Lane lanes[THREADS + 1];

static __thread Lane *self;

static u64 execution;

static int is_started, is_simulated;

static const char *status_name(int library, int code) {
    for (size_t i = 0; i < COUNT(statuses); i++)
        if (statuses[i].library == library && statuses[i].code == code) return statuses[i].name;
    return "an unknown status";
}

static const char *call_text(char text[512], const Entry *entry, const u64 *w) {
    int length = snprintf(text, 64, "%s(", entry->name);
    snprintf(text + length, 440, entry->parameters, w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7],
             w[8], w[9], w[10], w[11], w[12]);
    return strcat(text, ")");
}

/* Lines are written whole and with no stdio lock, which a crashed thread may hold. */
static void say(const char *format, ...) {
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (write(STDERR_FILENO, line, strlen(line)) < 0) return;
}

static void say_where(const Lane *lane) {
    const Entry *entry = lane->call;
    char text[512];
    if (lane != lanes) say("  thread %d", (int)(lane - lanes));
    say("  in %s", lane->doing);
    if (lane->step) say(", step %d (line %d)", lane->step, lane->line);
    for (int i = 0; i < lane->depth; i++) say(i ? " > %llu" : ", round %llu", lane->rounds[i]);
    if (EXECUTIONS > 1 && execution) say(", execution %llu", execution);
    if (entry) say(", calling %s", call_text(text, entry, lane->words));
    say("\n");
}

/* Ends the program. Nothing is released: after a failure the driver's state is not known. */
__attribute__((noreturn, format(printf, 3, 4)))
static void stop(int code, const char *kind, const char *format, ...) {
    static int is_stopping;
    static __thread int is_mine;
    char message[1536];
    va_list arguments;
    if (is_mine++) _exit(code);
    while (__atomic_exchange_n(&is_stopping, 1, __ATOMIC_SEQ_CST)) pause();
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (code == FOUND && !is_started) code = CANNOT_RUN, kind = "start-up";
    say("%s: %s\n", kind, message);
    for (int i = 0; i <= THREADS; i++)
        if (lanes[i].doing) say_where(&lanes[i]);
    if (self && self->mistake) say("  The scenario is at fault: %s\n", self->mistake);
    _exit(code);
}

#define FAIL(kind, ...) stop(FOUND, kind, __VA_ARGS__)
#define GIVE_UP(...) stop(CANNOT_RUN, "cannot run", __VA_ARGS__)

static void *present(void *memory) {
    if (!memory) GIVE_UP("this machine has too little host memory");
    return memory;
}

static void on_crash(int signal) {
    const Entry *entry = self ? self->call : NULL;
    FAIL("crash", "signal %d (%s) %s%s", signal, strsignal(signal),
         entry ? "in " : "outside any call", entry ? entry->name : "");
}

static void on_exit_call(void) {
    FAIL("crash", "the driver called exit()");
}

/* Gives this thread a stack for the crash handler, so that an overflow is reported too. */
static void enter_lane(Lane *lane) {
    static char stacks[THREADS + 1][1 << 16];
    stack_t stack = {.ss_sp = stacks[lane - lanes], .ss_size = sizeof *stacks};
    sigaltstack(&stack, NULL);
    self = lane;
}

static void sleep_for(double seconds) {
    struct timespec time = {(time_t)seconds, (long)(fmod(seconds, 1) * 1e9)};
    nanosleep(&time, NULL);
}

/* On a cold machine, a real driver may take long to start, to compile or to load a library. */
static double least_seconds(const Entry *entry) {
    if (is_simulated || (is_started && !entry->may_compile)) return 0;
    return entry->library != CUDA ? 120 : fmin(fmax(6 * TIMEOUT_SECONDS, 10), 120);
}

/* It counts its own ticks, so that the time that the process is suspended does not count. */
static void *watch_for_hangs(void *unused) {
    const double tick = 0.02;
    double still[THREADS + 1] = {0};
    for (u64 before[THREADS + 1] = {0};; sleep_for(tick)) {
        for (int i = 0; i <= THREADS; i++) {
            const Entry *entry = lanes[i].call;
            u64 progress = lanes[i].progress;
            still[i] = entry && progress == before[i] ? still[i] + tick : 0;
            before[i] = progress;
            if (entry && still[i] > fmax(TIMEOUT_SECONDS, least_seconds(entry)))
                FAIL("hang", "%s has not returned after %.1f s", entry->name, still[i]);
        }
    }
    return NULL;
}

static void install_guards(void) {
    static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS};
    struct sigaction action = {.sa_handler = on_crash, .sa_flags = SA_ONSTACK};
    pthread_t watchdog;
    enter_lane(lanes);
    for (size_t i = 0; i < COUNT(signals); i++) sigaction(signals[i], &action, NULL);
    atexit(on_exit_call);
    if (pthread_create(&watchdog, NULL, watch_for_hangs, NULL)) GIVE_UP("cannot start a thread");
}
