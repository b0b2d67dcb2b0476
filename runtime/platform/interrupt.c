/* The flag that asks the running op to stop. It is safe to set from a signal handler. */
#include "runtime/platform/interrupt.h"

#include "grain.h"

int gr_interrupt_requested;

void gr_interrupt(void) { __atomic_store_n(&gr_interrupt_requested, 1, __ATOMIC_RELAXED); }

bool gr_take_interrupt(void) {
    return __atomic_load_n(&gr_interrupt_requested, __ATOMIC_RELAXED) &&
           __atomic_exchange_n(&gr_interrupt_requested, 0, __ATOMIC_RELAXED);
}
