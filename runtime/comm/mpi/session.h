/* Starting and ending MPI, without waiting for ever on a rank that never comes. */
#pragma once

#include <stdbool.h>

/* Call it once. False on failure, after which MPI must be left alone. */
bool gr_mpi_initialize(int rank);
void gr_mpi_finalize(void);
