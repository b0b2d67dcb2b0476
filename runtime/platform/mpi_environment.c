/* Reading the variables that Open MPI's mpirun, MPICH's and Slurm's srun set. */
#include "runtime/platform/mpi_environment.h"

#include <limits.h>
#include <stdlib.h>

/* mpirun comes first, since it may itself run inside a step of Slurm's. */
static const struct {
    const char *rank, *size, *local_rank;
} variables[] = {
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"},
};

/* -1 unless the variable holds a whole number. */
static int number_in(const char *variable) {
    const char *text = getenv(variable);
    char *end;
    long number = text ? strtol(text, &end, 10) : -1;
    return number >= 0 && number <= INT_MAX && end != text && !*end ? (int)number : -1;
}

gr_mpi_env gr_read_mpi_env(void) {
    gr_mpi_env env = {0, 1, -1};
    if (number_in("GRAIN_DISTRIBUTED") == 0) return (gr_mpi_env){0, 1, 0};
    bool found = false;
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        int rank = number_in(variables[i].rank), size = number_in(variables[i].size);
        if (!found && rank >= 0 && rank < size) {
            env = (gr_mpi_env){rank, size, -1};
            found = true;
        }
        /* With PMI-2, srun sets MPICH's variables for the rank and size, but its own local rank. */
        if (env.local_rank < 0) env.local_rank = number_in(variables[i].local_rank);
    }
    if (env.local_rank < 0 || env.size == 1) env.local_rank = 0;
    return env;
}

uint64_t gr_hash_text(uint64_t hash, const char *text) {
    for (hash ^= 0xcbf29ce484222325U; *text; text++)
        hash = (hash ^ (unsigned char)*text) * 0x100000001b3U;
    return hash;
}

bool gr_job_seed(uint64_t *seed) {
    /* Under mpirun, Slurm's step differs between the first host and the others. */
    static const char *const open_mpi[] = {"PMIX_NAMESPACE", NULL};
    static const char *const slurm[] = {"SLURM_JOB_ID", "SLURM_STEP_ID", NULL};
    if (gr_read_mpi_env().size == 1) return false;
    *seed = 0;
    for (const char *const *name = getenv(*open_mpi) ? open_mpi : slurm; *name; name++) {
        const char *text = getenv(*name);
        *seed = gr_hash_text(*seed, text ? text : "");
    }
    return true;
}

bool gr_has_default_binding(bool by_default) {
    static const char *const requests[] = {"OMPI_MCA_hwloc_base_binding_policy",
                                           "OMPI_MCA_rmaps_base_mapping_policy",
                                           "OMPI_MCA_hwloc_base_cpu_list",
                                           "OMPI_MCA_hwloc_base_cpu_set",
                                           "OMPI_MCA_orte_rankfile",
                                           "OMPI_MCA_rmaps_base_cpus_per_rank",
                                           "PRTE_MCA_hwloc_default_binding_policy",
                                           "PRTE_MCA_hwloc_default_cpu_list",
                                           "PRTE_MCA_rmaps_default_mapping_policy"};
    for (size_t i = 0; i < sizeof requests / sizeof *requests; i++)
        if (getenv(requests[i])) return false;
    return by_default || number_in("OMPI_MCA_orte_bound_at_launch") == 1;
}
