/* The context's random streams. */
#include "runtime/core/generator.h"

#include <string.h>
#include <time.h>
#include <unistd.h>

#include "runtime/core/context.h"
#include "runtime/core/device.h"
#include "runtime/core/error.h"
#include "runtime/core/gpu.h"
#include "runtime/core/tensor.h"
#include "runtime/core/tracing.h"
#include "runtime/platform/mpi_environment.h"

typedef gr_stream_position position;

static void move_to(gr_device device, position to) {
    gr_context *c = gr_current_context();
    const gr_tensor *generator = c->generators[device];
    c->starts[device] = to;
    if (generator && generator->data)
        gr_move_bytes(generator->data, device, &to, GR_CPU, sizeof to);
}

static void restart_all(uint64_t seed) {
    gr_current_context()->seeded = true;
    for (gr_device device = 0; device < GR_DEVICE_COUNT; device++)
        move_to(device, (position){seed, 0});
}

/* The ranks of a job agree, so that they split and shuffle their data alike. */
static void seed_once(void) {
    uint64_t seed;
    if (gr_current_context()->seeded) return;
    if (!gr_job_seed(&seed) && getentropy(&seed, sizeof seed) != 0)
        seed = (uint64_t)time(NULL) << 20 ^ (uint64_t)getpid();
    restart_all(seed);
}

gr_tensor *gr_generator(gr_device device) {
    gr_context *c = gr_current_context();
    if (c->chosen_generator && device != GR_META)
        return c->chosen_generator->device == device
                   ? c->chosen_generator
                   : gr_fail("the generator is on %s, but the numbers are wanted on %s",
                             gr_device_name(c->chosen_generator->device), gr_device_name(device));
    if (device >= 0 && device < GR_DEVICE_COUNT && c->generators[device])
        return c->generators[device];
    gr_tensor *generator = gr_empty(GR_INTS(2), GR_INT64, device);
    if (gr_failed()) return gr_poison();
    seed_once();
    if (generator->data)
        gr_move_bytes(generator->data, device, &c->starts[device], GR_CPU, sizeof(position));
    if (gr_failed()) return gr_poison();
    generator->storage->serial = 0; /* it outlives any trace that is the first to need it */
    return c->generators[device] = gr_retain(generator);
}

void gr_choose_generator(gr_tensor *generator) {
    gr_context *c = gr_current_context();
    if (gr_failed()) return;
    gr_retain(generator);
    gr_release(c->chosen_generator);
    c->chosen_generator = generator;
}

uint64_t gr_generator_identity(void) {
    const gr_tensor *chosen = gr_current_context()->chosen_generator;
    return chosen ? chosen->storage->serial : 0;
}

void gr_seed(uint64_t seed) {
    if (!gr_failed() && gr_untraced("set the seed")) restart_all(seed);
}

gr_tensor *gr_random_streams(void) {
    gr_tensor *rows = gr_empty(GR_INTS(GR_LAST_CUDA + 1, 2), GR_INT64, GR_CPU);
    if (gr_failed() || !gr_untraced("read the random state")) return gr_poison();
    seed_once();
    const gr_context *c = gr_current_context();
    position *at = memcpy(rows->data, c->starts, (GR_LAST_CUDA + 1) * sizeof(position));
    for (gr_device device = GR_CPU; device <= GR_LAST_CUDA; device++)
        if (c->generators[device])
            gr_move_bytes(&at[device], GR_CPU, c->generators[device]->data, device, sizeof *at);
    return rows;
}

void gr_set_random_streams(gr_tensor *rows) {
    if (gr_failed() || !gr_untraced("set the random state") ||
        !GR_REQUIRE(rows->device == GR_CPU && rows->dtype == GR_INT64 && rows->rank == 2 &&
                        rows->shape[0] == GR_LAST_CUDA + 1 && rows->shape[1] == 2,
                    "these are not random streams"))
        return;
    const uint64_t *words = rows->data;
    gr_current_context()->seeded = true;
    for (gr_device device = GR_CPU; device <= GR_LAST_CUDA; device++, words += rows->stride[0])
        move_to(device, (position){words[0], words[rows->stride[1]]});
}
