/* The undo log of a trial run. */
#include "runtime/core/journal.h"

#include <stdlib.h>

#include "runtime/core/gpu.h"
#include "runtime/core/pool.h"

typedef struct entry {
    gr_storage *storage, *copy;
    uint64_t version;
} entry;

static _Thread_local struct {
    uint64_t first_new; /* the serial from which storages are the trial's own; 0 for no journal */
    entry *entries;
    size_t count, capacity;
} journal;

void gr_journal_begin(void) { journal.first_new = gr_next_storage_serial(); }

void gr_journal_save(gr_storage *storage) {
    if (storage->serial >= journal.first_new || !storage->data) return;
    for (size_t i = 0; i < journal.count; i++)
        if (journal.entries[i].storage == storage) return;
    if (!gr_reserve(&journal.entries, &journal.capacity, journal.count + 1, sizeof(entry))) return;
    gr_storage *copy = gr_storage_new(storage->bytes, storage->device);
    if (!copy) return;
    gr_move_bytes(copy->data, copy->device, storage->data, storage->device, storage->bytes);
    journal.entries[journal.count++] = (entry){gr_storage_retain(storage), copy, storage->version};
}

void gr_journal_undo(void) {
    for (const entry *e = journal.entries; e && e < journal.entries + journal.count; e++) {
        gr_storage *storage = e->storage;
        gr_move_bytes(storage->data, storage->device, e->copy->data, storage->device,
                      storage->bytes);
        gr_rewind_version(storage, e->version);
        gr_storage_release(e->copy);
        gr_storage_release(storage);
    }
    free(journal.entries);
    journal = (__typeof__(journal)){0};
}
