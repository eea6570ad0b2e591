/* ---- Leaks and slowdowns ---- */

enum { MIN_SAMPLES = 16, MAX_SAMPLES = 64, FIRST_INTERVAL = 16, MAX_GAP = 2048 };

/* The least growth over the second half of a run that counts. */
static const i64 least_growth[] = {16 * MIB, 32, 8 * MIB, 2000};

/* The samples of one loop, whose rounds count on through outer loops and executions. */
typedef struct {
    int step, count, peers;
    u64 rounds, next_look, interval, stretch_round;
    i64 stretch_start, fastest;
    struct Sample { Reading reading; u64 round; i64 at, wall, nanoseconds; } samples[MAX_SAMPLES];
} Series;

/* One thread's loops, by step. Executions are the loop of step 0. */
typedef struct Watch {
    Series *series[STEPS + 1], *longest;
    Reading baseline, recent[4], settled;
    int has_baseline, recent_count, is_settled, is_unsettled;
    u64 turnover;
} Watch;

static Series *series_of(int step) {
    if (!self->watch) self->watch = present(calloc(1, sizeof(Watch)));
    Series **series = &self->watch->series[step];
    if (!*series) {
        *series = present(calloc(1, sizeof(Series)));
        (*series)->step = step, (*series)->interval = FIRST_INTERVAL;
    }
    return *series;
}

/* By how much a measure grew over the second half, if it grew all through that and still does.
 * Each value counts as the lowest from there on, so neither a spike nor a late free is growth. */
static i64 sustained_growth(const Series *series, int measure, int of_excess) {
    i64 lowest[MAX_SAMPLES] = {0};
    int last = series->count - 1;
    if (series->count < MIN_SAMPLES) return 0;
    for (int i = last; i >= 0; i--) {
        const Reading *reading = &series->samples[i].reading;
        lowest[i] = (of_excess ? reading->excess : reading->value)[measure];
        if (i < last) lowest[i] = MIN(lowest[i], lowest[i + 1]);
    }
    i64 total = lowest[last] - lowest[last / 2];
    for (int eighth = 4; eighth < 8; eighth++)
        if (lowest[last * (eighth + 1) / 8] - lowest[last * eighth / 8] < total / 12) return 0;
    int is_current = lowest[last] > lowest[last - MAX(series->count / 16, 2)];
    return total >= least_growth[measure] && is_current ? total : 0;
}

static i64 leaked(const Series *series, int measure) {
    return sustained_growth(series, measure, 1) ? sustained_growth(series, measure, 0) : 0;
}

/* How many times slower the last rounds are, if they kept getting slower. Noise only adds time,
 * so each eighth of the run counts as its fastest sample. One jump is not enough, and neither is
 * what the other threads can add by taking their turns. */
static double slowdown(const Series *series) {
    const struct Sample *samples = series->samples;
    int count = series->count;
    i64 fastest[8];
    double jump = 1;
    if (count < MIN_SAMPLES || samples[count - 1].reading.objects > samples[count / 2].reading.objects)
        return 0;
    for (int part = 0; part < 8; part++) {
        fastest[part] = samples[count * part / 8].nanoseconds;
        for (int i = count * part / 8; i < count * (part + 1) / 8; i++)
            fastest[part] = MIN(fastest[part], samples[i].nanoseconds);
        if (part >= 2 && fastest[part] < 1.08 * fastest[part - 2]) return 0;
        if (part >= 1) jump = fmax(jump, (double)fastest[part] / fastest[part - 1]);
    }
    if (fastest[0] <= 0 || fastest[7] < 1.8 * fastest[1]) return 0;
    /* With few samples in each eighth, the fastest may be noise too. */
    double factor = (double)fastest[7] / fastest[0], least = count >= 2 * MIN_SAMPLES ? 2.5 : 5;
    if (factor < least * (series->peers + 1) || factor < 1.6 * jump) return 0;
    return fastest[7] - fastest[0] >= least_growth[ROUND_TIME] ? factor : 0;
}

static void report_growth(const Series *series, int measure, double amount, const char *failure) {
    static const char *const names[] = {"bytes of device memory", "open file descriptors", "bytes of host memory"};
    char span[96];
    snprintf(span, sizeof span, series->step ? "%llu rounds of step %d" : "%llu executions", series->rounds,
             series->step);
    if (measure == ROUND_TIME) FAIL("slowdown", "the steps became %.1f times slower within %s", amount, span);
    FAIL("leak", "%.0f more %s than the scenario explains, and still growing after %s%s%s", amount,
         names[measure], span, failure ? "; then " : "", failure ? failure : "");
}

/* Whether device memory moves about as fast while this process does nothing. */
static int is_anothers(const Series *series) {
    const struct Sample *from = &series->samples[series->count / 2], *to = &series->samples[MAX(series->count - 1, 0)];
    double growth = MAX(to->reading.value[DEVICE_MEMORY] - from->reading.value[DEVICE_MEMORY], 0);
    double took = (to->wall - from->wall) / 1e9, seconds = fmin(fmax(took / 2, 0.05), 5);
    i64 before = 1LL << 62, least = before, most = 0;
    int has_risen = 0;
    Reading now;
    for (int look = 0; look <= 32; look++) {
        sleep_for(seconds / 32);
        if (!take_reading(&now)) continue;
        has_risen |= now.value[DEVICE_MEMORY] > before;
        before = now.value[DEVICE_MEMORY], least = MIN(least, before), most = MAX(most, before);
    }
    return has_risen && most - least >= growth * fmin(seconds / took, 0.5) / 8;
}

static int is_rising(const Watch *watch, int measure) {
    for (int i = 1; i < watch->recent_count; i++)
        if (growth_since(&watch->recent[i - 1], &watch->recent[i], measure) <= 0) return 0;
    return watch->recent_count > 2;
}

/* Whether memory grew by much between the last two looks. */
static int has_jumped(const Watch *watch) {
    const Reading *end = watch->recent + watch->recent_count;
    return watch->recent_count >= 2 && (growth_since(end - 2, end - 1, DEVICE_MEMORY) >= least_growth[DEVICE_MEMORY] ||
                                        growth_since(end - 2, end - 1, HOST_MEMORY) >= least_growth[HOST_MEMORY]);
}

static void hold_to_caps(const Series *series, const Reading *now, u64 device_cap, const char *failure) {
    Watch *watch = self->watch;
    /* Libraries and the JIT compiler take up to a GiB of the host on first use. */
    i64 caps[] = {MIN(device_cap, 1ULL << 62), MIN(MAX((descriptor_limit() - 64) / 8 * 7, 64), 16384),
                  MIN(MAX(MEMORY_BUDGET, 1024 * MIB), 1ULL << 62)};
    if (watch->recent_count == 4) memmove(watch->recent, watch->recent + 1, --watch->recent_count * sizeof *now);
    watch->recent[watch->recent_count++] = *now;
    if (!watch->has_baseline) watch->baseline = *now, watch->has_baseline = 1;
    for (int measure = 0; measure < 3; measure++) {
        i64 growth = growth_since(&watch->baseline, now, measure);
        if (growth < caps[measure]) continue;
        /* One jump in memory is a neighbour's, a library's or this program's own scratch memory. */
        if (measure != DESCRIPTORS && !is_rising(watch, measure) && !leaked(series, measure)) continue;
        if (measure != DEVICE_MEMORY || !is_anothers(series)) report_growth(series, measure, growth, failure);
        watch->has_baseline = 0;
    }
}

static void add_sample(Series *series, const Reading *reading, i64 at) {
    struct Sample *samples = series->samples;
    i64 nanoseconds = series->fastest || !series->count ? series->fastest : samples[series->count - 1].nanoseconds;
    samples[series->count++] = (struct Sample){*reading, series->rounds, at, wall_time(), nanoseconds};
    series->fastest = 0;
    if (series->count < MAX_SAMPLES) return;
    for (int i = 0; i < MAX_SAMPLES / 2; i++) {
        nanoseconds = MIN(samples[2 * i].nanoseconds, samples[2 * i + 1].nanoseconds);
        samples[i] = samples[2 * i + 1];
        samples[i].nanoseconds = nanoseconds;
    }
    series->count /= 2, series->interval *= 2;
}

static void look_at(Series *series) {
    u64 rounds = series->rounds;
    u64 gap = rounds >= FIRST_INTERVAL ? MIN(series->interval, MAX_GAP) : rounds > 8 ? 4 : rounds > 4 ? 2 : 1;
    i64 now = busy_time();
    Reading reading;
    if (series->stretch_round) {
        i64 each = MAX((now - series->stretch_start) / (i64)(rounds - series->stretch_round), 1);
        series->fastest = series->fastest ? MIN(series->fastest, each) : each;
    }
    series->next_look = ROUND_UP(rounds + 1, gap);
    if (!take_reading(&reading)) return;
    if (rounds % series->interval == 0) {
        add_sample(series, &reading, now);
        self->watch->is_unsettled |= series->step && series->count >= MIN_SAMPLES;
    }
    /* A run that slows down this steeply might otherwise never end. */
    if (slowdown(series) >= 10 && now - series->samples[0].at > 3e9)
        report_growth(series, ROUND_TIME, slowdown(series), NULL);
    hold_to_caps(series, &reading, MEMORY_BUDGET, NULL);
    if (has_jumped(self->watch)) series->next_look = MIN(series->next_look, rounds + 4);
    series->stretch_round = rounds, series->stretch_start = busy_time();
}

static void count_round(int step, u64 times) {
    Series *series = series_of(step);
    Watch *watch = self->watch;
    if (series->rounds++ == 0)
        series->next_look = times >= FIRST_INTERVAL ? 1 : FIRST_INTERVAL, series->peers = self->peers;
    if (!watch->longest || series->rounds > watch->longest->rounds) watch->longest = series;
    /* A driver that frees nothing would pass the cap long before the next look. */
    if (series->rounds < series->next_look && held.turnover - watch->turnover <= MEMORY_BUDGET / 4) return;
    watch->turnover = held.turnover;
    look_at(series);
}

/* A call that fails because a leak has used something up is that leak. */
static void look_for_exhaustion(const char *failure, int is_out_of_memory) {
    Watch *watch = self->watch;
    Reading now;
    if (!watch || !watch->has_baseline || !take_reading(&now)) return;
    if (watch->recent[watch->recent_count - 1].value[DEVICE_MEMORY] == now.value[DEVICE_MEMORY])
        watch->recent_count--;
    hold_to_caps(watch->longest, &now, is_out_of_memory ? MIN(64 * MIB, MEMORY_BUDGET) : MEMORY_BUDGET, failure);
}

/* Memory that only waited for an execution's last synchronization is no leak. */
static void settle_watch(Watch *watch) {
    if (watch && watch->is_unsettled) watch->is_settled = take_reading(&watch->settled), watch->is_unsettled = 0;
}

/* Only at the end has a cache had all its chances to stop filling. */
static void judge_growth(const Watch *watch, int measure) {
    for (int step = STEPS; watch && step >= 0; step--) {
        const Series *series = watch->series[step];
        double growth = !series ? 0 : measure == ROUND_TIME ? slowdown(series) : leaked(series, measure);
        if (growth <= 0) continue;
        if (measure != ROUND_TIME && step && watch->is_settled &&
            returned_between(&series->samples[series->count - 1].reading, &watch->settled, measure) > growth / 2)
            continue;
        if (measure != DEVICE_MEMORY || !is_anothers(series)) report_growth(series, measure, growth, NULL);
    }
}
