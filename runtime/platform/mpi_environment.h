/* What mpirun or srun has told this process through its environment. None of this loads MPI. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct gr_mpi_env {
    int rank, size;
    int local_rank; /* among the ranks of this host */
} gr_mpi_env;

/* Rank 0 of 1 without mpirun or srun, or with GRAIN_DISTRIBUTED=0. */
gr_mpi_env gr_read_mpi_env(void);
/* Gives a number that all ranks of this job share, and other jobs hardly ever. False without one.
 */
bool gr_job_seed(uint64_t *seed);
/* Whether mpirun has bound this process to cores without being asked to. Open MPI 4 says so in the
 * environment; `by_default` is what Open MPI 5 says through PMIx. */
bool gr_has_default_binding(bool by_default);

/* FNV-1a, going on from `hash`. */
uint64_t gr_hash_text(uint64_t hash, const char *text);
