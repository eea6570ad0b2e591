/* ---- Steps, loops and threads ---- */

#if USES(flaws)
static int is_at(const Flaw *flaw) {
    return !(flaw->is_for_hardware && is_simulated) &&
           memcmp(flaw->rounds, self->rounds, self->depth * sizeof(u64)) == 0;
}

/* A mistake is sent only if the driver is known to refuse it on the host. */
static void stop_at_flaw(void) {
    for (const Flaw *flaw = flaws; flaw < flaws + COUNT(flaws); flaw++) {
        if (flaw->step != self->step || !is_at(flaw)) continue;
        if (!flaw->refusal) FAIL(flaw->kind, "%s. That is the scenario's doing, so the step was not sent.", flaw->text);
        self->mistake = flaw->text, self->due = flaw->refusal, self->expected = 0;
    }
}
#endif

static void enter(const char *doing, int step, int line) {
    self->doing = doing, self->step = step, self->line = line;
}

static void begin_step(int step, int line, const char *op, int expected) {
    enter(op, step, line);
    self->expected = self->due = expected;
#if USES(flaws)
    stop_at_flaw();
#endif
}

static void end_step(void) {
    if (self->due) FAIL("status", "the step succeeded where %s is due", status_name(CUDA, self->due));
}

/* Defines a kind of step, with its fields. A step's omitted fields are zero. */
#define DEFINE(op, ...) struct op##_step { __VA_ARGS__; }; static void do_##op(const struct op##_step *s)

#define TAKE(step, status, op, ...) do { \
        static const struct op##_step fields = {__VA_ARGS__}; \
        begin_step(step, __LINE__, #op, status); \
        do_##op(&fields); \
        end_step(); \
    } while (0)

#define STEP(step, ...) TAKE(step, 0, __VA_ARGS__)

/* A step whose call must fail with this status, and so changes nothing. */
#define EXPECT(status, step, ...) do { \
        if (setjmp(self->refused) == 0) TAKE(step, status, __VA_ARGS__); \
        self->expected = self->due = 0; \
    } while (0)

static void enter_loop(int step) {
    self->loops[self->depth] = step;
    self->rounds[self->depth++] = 0;
}

static int next_round(u64 times, int line) {
    int step = self->loops[self->depth - 1];
    if (self->rounds[self->depth - 1] == times) {
        self->depth--;
        series_of(step)->stretch_round = 0;
        return 0;
    }
    self->rounds[self->depth - 1]++;
    enter("repeat", step, line);
    count_round(step, times);
    return 1;
}

#define REPEAT(step, times) for (enter_loop(step); next_round(times, __LINE__);)

#define EVERY(n) if (self->rounds[self->depth - 1] % (n) == 0)

static struct { int step, threads, arrived, generation; void (*const *bodies)(void); } team;

/* It spins, so that threads leave it within nanoseconds of each other. */
static void meet(void) {
    int generation = __atomic_load_n(&team.generation, __ATOMIC_ACQUIRE);
    if (__atomic_add_fetch(&team.arrived, 1, __ATOMIC_ACQ_REL) == team.threads) {
        __atomic_store_n(&team.arrived, 0, __ATOMIC_RELAXED);
        __atomic_add_fetch(&team.generation, 1, __ATOMIC_RELEASE);
    }
    for (u64 spins = 0; __atomic_load_n(&team.generation, __ATOMIC_ACQUIRE) == generation; spins++) {
        if (spins >= 2000) sleep_for(1e-4);
        else if (spins >= 200) sched_yield();
    }
#if USES(flaws)
    /* Beside a flaw, the later threads' steps have not been checked, so they are not sent. */
    for (const Flaw *flaw = flaws; flaw < flaws + COUNT(flaws); flaw++)
        while (flaw->parallel == team.step && flaw->barriers == self->barriers &&
               flaw->thread < self - lanes && !(flaw->is_for_hardware && is_simulated) &&
               memcmp(flaw->rounds, lanes->rounds, lanes->depth * sizeof(u64)) == 0) pause();
#endif
    self->barriers++;
}

#define BARRIER(step) (enter("barrier", step, __LINE__), meet())

static void *run_thread(void *lane) {
    enter_lane(lane);
    if (current_context()) CALL(cuCtxSetCurrent, current_context()->handle);
    meet();
    team.bodies[self - lanes - 1]();
    self->doing = NULL;
#if USES(REPEAT)
    if (schedule > 0) close(schedule);
#endif
    return NULL;
}

static void drop_cudnn(void);

static void run_parallel(int step, int line, void (*const *bodies)(void), int count) {
    pthread_t threads[THREADS + 1];
    begin_step(step, line, "parallel", 0);
    team.step = step, team.threads = count, team.bodies = bodies;
    for (Lane *lane = lanes + 1; lane <= lanes + count; lane++) {
        lane->doing = "its start", lane->step = step, lane->line = line, lane->barriers = 0;
        lane->depth = self->depth, lane->peers = count - 1;
        memcpy(lane->rounds, self->rounds, sizeof lane->rounds);
        lane->contexts[0] = current_context();
        lane->context_count = current_context() != NULL;
        if (pthread_create(&threads[lane - lanes], NULL, run_thread, lane)) GIVE_UP("cannot start a thread");
    }
    for (int i = 1; i <= count; i++) pthread_join(threads[i], NULL);
#if USES(ENGINE_CUDNN)
    for (self = lanes + 1; self <= lanes + count; self++) drop_cudnn();
    self = lanes;
#endif
}

#define PARALLEL(step, ...) do { \
        static void (*const bodies[])(void) = {__VA_ARGS__}; \
        run_parallel(step, __LINE__, bodies, COUNT(bodies)); \
    } while (0)
