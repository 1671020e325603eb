/* The calls that put work on a card, and those that capture such calls into a graph. */
#include "contexts.h"
#include "driver.h"
#include "pools.h"
#include "turns.h"

#define IN_TURN(call)     \
    ({                    \
        turn_enter();     \
        int result_ = call; \
        turn_leave();     \
        result_;          \
    })

/* A capture begins within a turn, and that turn lasts until the capture ends. */
#define CAPTURING(call)                            \
    IN_TURN(({                                     \
        captures_add(1);                           \
        int begun_ = call;                         \
        if (begun_ != SUCCESS) captures_add(-1);   \
        begun_;                                    \
    }))

#define FOR_DEFAULT_STREAM(suffix, default_stream)                                                                     \
    int cuLaunchKernel##suffix(void *kernel, SHAPE, void *stream, void **arguments, void **extra) {                    \
        return IN_TURN(DRIVER(cuLaunchKernel##suffix, kernel, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra)); \
    }                                                                                                                  \
    int cuLaunchKernelEx##suffix(const void *configuration, void *kernel, void **arguments, void **extra) {            \
        return IN_TURN(DRIVER(cuLaunchKernelEx##suffix, configuration, kernel, arguments, extra));                     \
    }                                                                                                                  \
    int cuLaunchCooperativeKernel##suffix(void *kernel, SHAPE, void *stream, void **arguments) {                       \
        return IN_TURN(                                                                                                \
            DRIVER(cuLaunchCooperativeKernel##suffix, kernel, gx, gy, gz, bx, by, bz, shared, stream, arguments));     \
    }                                                                                                                  \
    int cuGraphLaunch##suffix(void *graph, void *stream) {                                                             \
        int result = IN_TURN(DRIVER(cuGraphLaunch##suffix, graph, stream));                                            \
        graphs_settle();                                                                                               \
        return result;                                                                                                 \
    }                                                                                                                  \
    int cuStreamBeginCapture_v2##suffix(void *stream, int mode) {                                                      \
        return CAPTURING(DRIVER(cuStreamBeginCapture_v2##suffix, stream, mode));                                       \
    }                                                                                                                  \
    int cuStreamBeginCaptureToGraph##suffix(void *stream, void *graph, void **after, void *edges, size_t n, int mode) { \
        return CAPTURING(DRIVER(cuStreamBeginCaptureToGraph##suffix, stream, graph, after, edges, n, mode));           \
    }                                                                                                                  \
    int cuStreamBeginRecaptureToGraph##suffix(void *stream, int mode, void *graph, void *callback, void *data) {       \
        return CAPTURING(DRIVER(cuStreamBeginRecaptureToGraph##suffix, stream, mode, graph, callback, data));          \
    }                                                                                                                  \
    /* A capture that went wrong ends too, with an error. So ask the stream, and do not go by the result. */           \
    int cuStreamEndCapture##suffix(void *stream, void **graph) {                                                       \
        bool was_captured = is_captured(stream ? stream : default_stream);                                             \
        int result = DRIVER(cuStreamEndCapture##suffix, stream, graph);                                                \
        if (was_captured && !is_captured(stream ? stream : default_stream)) captures_add(-1);                          \
        return result;                                                                                                 \
    }
FOR_DEFAULT_STREAM(, NULL)
FOR_DEFAULT_STREAM(_ptsz, PER_THREAD_STREAM)
