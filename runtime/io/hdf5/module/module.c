/* The HDF5 module's table of functions, and its handling of the library's errors and settings. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/io/hdf5/module/worker.h"

/* The innermost entry is the cause; one from the operating system is reported in its words. */
static herr_t report_cause(unsigned depth, const H5E_error2_t *entry, void *unused) {
    (void)depth, (void)unused;
    const char *number = strstr(entry->desc, "errno = ");
    gr_fail("%s",
            number ? strerror((int)strtol(number + strlen("errno = "), NULL, 10)) : entry->desc);
    return 1;
}

hid_t h5_check(hid_t status) {
    if (status >= 0) return status;
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, report_cause, NULL);
    gr_fail("HDF5 failed without saying why");
    return status;
}

void h5_release(hid_t id) {
    if (id > 0) h5_check(H5Idec_ref(id));
}

void *h5_allocate(int64_t count, size_t size) {
    void *block = gr_failed() ? NULL : calloc((size_t)gr_max(count, 1), size);
    if (!block) gr_fail("out of memory");
    return block;
}

/* HDF5 is not always built thread-safe. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
/* The setting of any other user of the library in this process. */
static unsigned plug_ins;

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }

static void unlock_in_child(void) {
    h5_disown_drafts();
    h5_disown_workers();
    unlock();
}

__attribute__((constructor)) static void register_fork_handlers(void) {
    pthread_atfork(lock, unlock, unlock_in_child);
}

static void enter(void) {
    lock();
    H5dont_atexit(); /* its exit handler crashes on a file whose close failed */
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    H5PLget_loading_state(&plug_ins);
    H5PLset_loading_state(0); /* or a file could have a library loaded, by naming its filter */
}

static void leave(void) {
    H5PLset_loading_state(plug_ins);
    unlock();
}

GR_FOR_MODULES const gr_hdf5 gr_hdf5_module = {
    .version = H5_VERSION,
    .enter = enter,
    .leave = leave,
    .open_file = h5_guarded_open_file,
    .create_file = h5_create_file,
    .commit = h5_commit,
    .close = h5_guarded_close,
    .names = h5_guarded_names,
    .open = h5_guarded_open,
    .can_supply = h5_can_supply,
    .read = h5_guarded_read,
    .read_rows = h5_guarded_read_rows,
    .read_texts = h5_guarded_read_texts,
    .verify = h5_guarded_verify,
    .add_group = h5_add_group,
    .add_dataset = h5_add_dataset,
    .write = h5_write,
    .add_link = h5_add_link,
    .set_tag = h5_set_tag,
};
