/* ---- Start-up, and the end of an execution ---- */

static void scenario(void);

static void start_up(int ordinal) {
    static Entry loading = {.name = "dlopen", .parameters = "libcuda.so.1"};
    int version = 0;
    enter("start-up", 0, 0);
    self->words = WORDS(0), self->call = &loading;
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    self->call = NULL;
    if (!driver) FAIL("start-up", "the CUDA driver does not load: %s", dlerror());
    is_simulated = dlsym(driver, "cushake_simulator") != NULL;
    if (MAY_FAULT_DEVICE && !is_simulated && !allows_device_faults)
        GIVE_UP("this scenario may hang or fault a real GPU; if nobody else uses it, give --allow-device-faults");
    if (dlsym(driver, "cuDriverGetVersion") && attempt(&cuDriverGetVersion, WORDS(PTR(&version))) == 0)
        say("driver: CUDA %d.%d\n", version / 1000, version % 1000 / 10);
    CALL(cuInit, 0);
    if (query_devices(ordinal) <= ordinal) FAIL("start-up", "there is no device %d", ordinal);
    CALL(cuCtxCreate_v2, PTR(&own_context.handle), 0, device);
    self->contexts[self->context_count++] = &own_context;
    is_started = 1;
}

/* One synchronization, and then the release of what is left, newest first. */
static void end_execution(void) {
    enter("the last synchronization", 0, 0);
#if USES(capture_begin)
    if (self->capture) end_capture(0);
#endif
#if USES(context_create, primary_retain, context_push, context_pop)
    restore_contexts();
#endif
    CALL(cuCtxSynchronize, 0);
#if USES(REPEAT)
    settle_watch(self->watch);
#endif
    for (Resource *r; (r = own_context.older) != &own_context;) {
        enter("the release of what a step left", r->step, r->line);
#if USES(context_create, primary_retain)
        if (r->context && r->context != &own_context) {
            push_context(r->context), release(r), pop_context();
            continue;
        }
#endif
        release(r);
    }
    for (Ref id = 0; id < IDS; id++) bind_id(id, NULL);
#if USES(array_create, block_alloc)
    memset(&arrays, 0, sizeof arrays);
#endif
}

/* Gives the device's ordinal. */
static int read_flags(char **flags) {
    int ordinal = 0, length = 0;
    for (char **flag = flags + 1; *flag; flag++) {
        if (strcmp(*flag, "--trace") == 0) traces = 1;
        else if (strcmp(*flag, "--allow-device-faults") == 0) allows_device_faults = 1;
        else if (strcmp(*flag, "--device") != 0 || !*++flag || sscanf(*flag, "%9d%n", &ordinal, &length) != 1 ||
                 (*flag)[length] || ordinal < 0)
            stop(BAD_USAGE, "usage", "%s [--trace] [--device N] [--allow-device-faults]", flags[0]);
    }
    return ordinal;
}

int main(int count, char **flags) {
    int ordinal = read_flags(flags);
#if USES(environment)
    for (size_t i = 0; i < COUNT(environment); i++) setenv(environment[i][0], environment[i][1], 1);
#endif
    install_guards();
    start_up(ordinal);
#if USES(staging)
    enter("the set-up", 0, 0);
    make_staging();
#endif
    for (u64 done = 0; done < EXECUTIONS; done++) {
        execution = done + 1;
#if USES(REPEAT)
        enter("the start of an execution", 0, 0);
        if (EXECUTIONS > 1) count_round(0, EXECUTIONS);
#endif
        scenario();
        end_execution();
    }
    enter("the end of the run", 0, 0);
#if USES(staging)
    CALL(cuMemFree_v2, staging);
#endif
#if USES(REPEAT)
    for (int i = 0; i <= THREADS; i++)
        for (int measure = 0; measure <= ROUND_TIME; measure++) judge_growth(lanes[i].watch, measure);
#endif
    say("pass\n");
    /* A driver's exit handlers are no part of the scenario. */
    _exit(0);
}
