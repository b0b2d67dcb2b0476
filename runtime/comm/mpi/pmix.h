/* What mpirun or srun tells only through PMIx. Without PMIx or an answer, these give -1 and
 * false. */
#pragma once

#include <stdbool.h>

/* For use while MPI starts. Asks about the ranks without waiting, and returns one that an earlier
 * answer showed to have ended, or -1. */
int gr_pmix_ended_rank(int own_rank);
/* Whether this process is bound to a core by Open MPI 5's default. */
bool gr_pmix_bound_by_default(void);
