/* Decoding a batch of images on threads of its own, while the caller computes.
 *
 * The threads take files from one counter and end with the batch. They draw no random numbers, so
 * nothing depends on how many there are, or on how early the batch was started. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/cpu/parallel.h"
#include "runtime/core/pool.h"
#include "runtime/io/image/image.h"

typedef struct item {
    char *path, *problem;
    gr_image image;   /* has data once it is read */
    atomic_bool done; /* set last, since a fork may come between any two writes */
} item;

struct gr_image_batch {
    gr_image_reading how;
    gr_resize_crop resize;
    pid_t process; /* after a fork, the threads are not there to wait for */
    pthread_t threads[GR_MAX_THREADS];
    int workers, count;
    atomic_int next;
    item items[];
};

/* A worker leaves a file whose codec has yet to be loaded. */
static void read_item(const gr_image_batch *batch, item *it, bool on_worker) {
    gr_image_reading how = batch->how;
    how.on_worker = on_worker;
    gr_image image = gr_read_image(it->path, how);
    if (!image.data && !gr_failed()) return;
    gr_resize_image(&image, &batch->resize);
    gr_error_context("%s", it->path);
    if (gr_failed()) it->problem = strdup(gr_error()), free(image.data);
    else it->image = image;
    gr_clear_error();
    it->done = true;
}

static void read_items(gr_image_batch *batch, bool on_worker) {
    for (int i; (i = batch->next++) < batch->count;)
        if (!batch->items[i].done) read_item(batch, &batch->items[i], on_worker);
}

static void *work(void *batch) {
    read_items(batch, true);
    return NULL;
}

/* A thread that cannot start is no loss: gr_image_batch_finish does whatever is left. */
static void start_workers(gr_image_batch *batch, int64_t count) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* signals belong to the program's own threads */
    while (batch->workers < count &&
           pthread_create(&batch->threads[batch->workers], NULL, work, batch) == 0)
        batch->workers++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void join_workers(gr_image_batch *batch) {
    for (; batch->workers > 0; batch->workers--)
        if (batch->process == getpid()) pthread_join(batch->threads[batch->workers - 1], NULL);
}

gr_image_batch *gr_image_batch_start(const char *const *paths, int count, int channels,
                                     const gr_resize_crop *resize, int workers) {
    if (gr_failed()) return NULL;
    size_t bytes = sizeof(gr_image_batch) + (size_t)count * sizeof(item);
    gr_image_batch *batch = calloc(1, bytes);
    if (!batch) return gr_fail_memory(bytes), NULL;
    *batch = (gr_image_batch){{channels, .upright = true}, *resize, getpid(), .count = count};
    for (int i = 0; i < count; i++)
        if (!(batch->items[i].path = strdup(paths[i]))) gr_fail_memory(strlen(paths[i]));
    if (gr_failed()) return gr_image_batch_free(batch), NULL;
    start_workers(batch, gr_min(gr_min(workers, count), GR_MAX_THREADS));
    return batch;
}

gr_tensors gr_image_batch_finish(gr_image_batch *batch) {
    read_items(batch, false);
    join_workers(batch);
    batch->next = 0; /* for what the workers left, or had begun when the process forked */
    read_items(batch, false);
    gr_tensors images = gr_list(batch->count);
    for (int i = 0; i < images.count; i++) {
        const item *it = &batch->items[i];
        images.at[i] = it->image.data ? gr_image_tensor(&it->image)
                                      : gr_fail("%s", it->problem ? it->problem : "out of memory");
    }
    return images;
}

void gr_image_batch_free(gr_image_batch *batch) {
    batch->next = batch->count;
    join_workers(batch);
    for (item *it = batch->items; it < batch->items + batch->count; it++)
        free(it->path), free(it->problem), free(it->image.data);
    free(batch);
}
