/* Streams, their capture, and graphs. A graph is a sum of timed kernels and of allocations. */
#include "simulated.h"

#include <stdlib.h>

struct allocation {
    int type, handle_types, location, device;
    char rest[88];
    size_t size;
    uint64_t address;
};

struct thing *capture_of(void *handle) {
    struct thing *stream = by_handle(STREAM, handle);
    return stream && stream->content ? *(struct thing **)stream->content : NULL;
}

API cuStreamCreate(struct thing **stream, unsigned flags) {
    ENTER;
    TRY(check_context());
    (*stream = make(STREAM, NULL, current, 0))->content = calloc(1, sizeof *stream);
    return SUCCESS;
}

API cuStreamSynchronize(void *stream) {
    ENTER;
    TRY(check_context());
    return wait_for_kernels(current->device);
}

API cuStreamIsCapturing(struct thing *stream, int *status) {
    ENTER;
    *status = !capture_of(stream) ? 0 : stream->fault ? 2 : 1;
    return SUCCESS;
}

API cuGraphCreate(struct thing **graph, unsigned flags) {
    ENTER;
    *graph = make(GRAPH, NULL, NULL, 0);
    return SUCCESS;
}

API cuStreamBeginCapture_v2(struct thing *stream, int mode) {
    ENTER;
    REQUIRE(by_handle(STREAM, stream), STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!capture_of(stream), ILLEGAL_STATE);
    *(struct thing **)stream->content = make(GRAPH, NULL, NULL, 0), stream->fault = 0;
    return SUCCESS;
}
ALIAS(cuStreamBeginCapture_v2_ptsz, cuStreamBeginCapture_v2);

API cuStreamEndCapture(struct thing *stream, struct thing **graph) {
    ENTER;
    REQUIRE(capture_of(stream), ILLEGAL_STATE);
    *graph = stream->fault ? NULL : capture_of(stream);
    *(struct thing **)stream->content = NULL;
    return *graph ? SUCCESS : STREAM_CAPTURE_INVALIDATED;
}
ALIAS(cuStreamEndCapture_ptsz, cuStreamEndCapture);

API cuGraphAddMemAllocNode(void **node, struct thing *graph, void **after, size_t count, struct allocation *allocation) {
    ENTER;
    REQUIRE(by_handle(GRAPH, graph) && allocation, INVALID_VALUE);
    graph->size += allocation->size;
    *node = graph, allocation->address = 0x500000000000 + graph->size;
    return SUCCESS;
}

API cuGraphAddNode_v2(void **node, struct thing *graph, void **after, void *edges, size_t count, int *parameters) {
    REQUIRE(parameters && parameters[0] == 10, NOT_SUPPORTED);
    return cuGraphAddMemAllocNode(node, graph, after, count, (struct allocation *)(parameters + 4));
}
ALIAS(cuGraphAddNode_v3, cuGraphAddNode_v2);

API cuGraphInstantiateWithFlags(struct thing **executable, struct thing *graph, uint64_t flags) {
    ENTER;
    REQUIRE(by_handle(GRAPH, graph), INVALID_VALUE);
    *executable = graph;
    return SUCCESS;
}

/* A device's graphs share one reserve, which grows to the largest of them. */
static int upload(struct thing *graph) {
    TRY(check_context());
    REQUIRE(by_handle(GRAPH, graph), INVALID_VALUE);
    struct device *device = current->device;
    if (graph->size <= device->graph_bytes) return SUCCESS;
    REQUIRE(take(device, graph->size - device->graph_bytes), OUT_OF_MEMORY);
    device->graph_bytes = graph->size;
    return SUCCESS;
}

API cuGraphUpload(struct thing *graph, void *stream) {
    ENTER;
    return upload(graph);
}
ALIAS(cuGraphUpload_ptsz, cuGraphUpload);

API cuGraphLaunch(struct thing *graph, void *stream) {
    ENTER;
    TRY(upload(graph));
    queue_kernel(current->device, graph->microseconds);
    return SUCCESS;
}
ALIAS(cuGraphLaunch_ptsz, cuGraphLaunch);

API cuDeviceGetGraphMemAttribute(int device, int attribute, uint64_t *value) {
    ENTER;
    TRY(check_device(device));
    REQUIRE(attribute == 2, INVALID_VALUE);
    *value = devices[device].graph_bytes;
    return SUCCESS;
}

API cuDeviceGraphMemTrim(int device) {
    ENTER;
    TRY(check_device(device));
    take(&devices[device], -(int64_t)devices[device].graph_bytes);
    devices[device].graph_bytes = 0;
    return SUCCESS;
}
