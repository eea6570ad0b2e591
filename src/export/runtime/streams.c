/* ---- Streams, events and graphs ---- */

static const Kind stream_kind = {.entry = &cuStreamDestroy_v2, .footprint = MIB};

DEFINE(stream_create, Ref id; int blocking) {
    u64 stream = 0;
    CALL(cuStreamCreate, PTR(&stream), !s->blocking);
    create(s->id, &stream_kind, stream, 0);
}

DEFINE(stream_destroy, Ref id) { release(find(s->id)); }

static void await_stream(Entry *entry, u64 stream) {
    CALL(*entry, stream);
#if USES(check)
    note_finished(stream);
#endif
}

DEFINE(stream_sync, Ref id) { await_stream(&cuStreamSynchronize, handle_of(s->id)); }

DEFINE(stream_poll, Ref id) { await_stream(&cuStreamQuery, handle_of(s->id)); }

DEFINE(sync, char nothing) {
    CALL(cuCtxSynchronize, 0);
#if USES(check)
    note_finished(ON_HOST);
#endif
}

static const Kind event_kind = {.entry = &cuEventDestroy_v2, .footprint = 4096};

DEFINE(event_create, Ref id) {
    u64 event = 0;
    CALL(cuEventCreate, PTR(&event), 0);
    create(s->id, &event_kind, event, 0);
}

DEFINE(event_destroy, Ref id) { release(find(s->id)); }

DEFINE(event_record, Ref id, stream) { CALL(cuEventRecord, handle_of(s->id), handle_of(s->stream)); }

DEFINE(event_wait, Ref id, stream) { CALL(cuStreamWaitEvent, handle_of(s->stream), handle_of(s->id), 0); }

DEFINE(event_sync, Ref id) { CALL(cuEventSynchronize, handle_of(s->id)); }

DEFINE(event_poll, Ref id) { CALL(cuEventQuery, handle_of(s->id)); }

DEFINE(event_elapsed, Ref from, to) {
    float milliseconds = 0;
    CALL(cuEventElapsedTime, PTR(&milliseconds), handle_of(s->from), handle_of(s->to));
}

static void drop_work(Resource *graph) {
    for (size_t i = 0; i < graph->work_count; i++)
        drop(graph->work[i].to.store), drop(graph->work[i].from.store), drop(graph->work[i].filter.store);
    free(graph->work);
}

static const Kind graph_kind = {.entry = &cuGraphDestroy, .footprint = 2 * MIB};

/* Until the capture ends, the graph's handle is that of the stream. */
DEFINE(capture_begin, Ref stream) {
    CALL(cuStreamBeginCapture_v2, handle_of(s->stream), 2 /* RELAXED */);
    self->capture = retain(declare(0, &graph_kind, handle_of(s->stream), 0));
}

/* With no id, the graph is destroyed at once. */
static void end_capture(Ref id) {
    Resource *graph = self->capture;
    u64 handle = 0;
    CALL(cuStreamEndCapture, graph->handle, PTR(&handle));
    self->capture = NULL;
    graph->handle = handle, graph->slot = id, graph->step = self->step, graph->line = self->line;
    begin_life(graph);
    if (id) bind_id(id, graph);
    else release(graph);
    drop(graph);
}

DEFINE(capture_end, Ref id, stream) { end_capture(s->id); }

DEFINE(graph_destroy, Ref id) { release(find(s->id)); }

static const Kind instance_kind = {.entry = &cuGraphExecDestroy, .footprint = 2 * MIB};

DEFINE(graph_instantiate, Ref id, graph) {
    u64 instance = 0;
    CALL(cuGraphInstantiateWithFlags, PTR(&instance), handle_of(s->graph), 0);
    create(s->id, &instance_kind, instance, 0)->holds[0] = retain(find(s->graph));
}

DEFINE(graph_launch, Ref id, stream) {
    static u64 launches;
    const Resource *graph = find(s->id)->holds[0];
    /* Valid graph launches are reported to wedge a GPU after some thousands. */
    if (__atomic_add_fetch(&launches, 1, __ATOMIC_RELAXED) > MAX_GRAPH_LAUNCHES && !is_simulated && !allows_device_faults)
        GIVE_UP("at most %d graphs are launched on a real GPU without --allow-device-faults", MAX_GRAPH_LAUNCHES);
    CALL(cuGraphLaunch, handle_of(s->id), handle_of(s->stream));
#if USES(capture_begin)
    for (size_t i = 0; i < graph->work_count; i++) {
        Work work = graph->work[i];
        work.stream = handle_of(s->stream);
        submit(work);
    }
#endif
}

DEFINE(graph_exec_destroy, Ref id) { release(find(s->id)); }
