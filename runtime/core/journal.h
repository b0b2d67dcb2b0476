/* An undo log for a trial run: a storage's bytes are copied before the first op writes to it. */
#pragma once

#include "runtime/core/storage.h"

/* From now on, this thread's writes to the storages that exist now can be undone. */
void gr_journal_begin(void);
/* Call this before an op writes to a storage. It does nothing without a journal. */
void gr_journal_save(gr_storage *storage);
/* Gives those storages their bytes back, and ends the journal. */
void gr_journal_undo(void);
