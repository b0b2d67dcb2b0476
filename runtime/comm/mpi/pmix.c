/* Questions to mpirun. They go through the PMIx library that MPI has loaded and connected, since a
 * second copy would claim to be the same rank. */
#include "runtime/comm/mpi/pmix.h"

#ifdef GRAIN_PMIX
#include <dlfcn.h>
#include <errno.h>
#include <pmix.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PMIX_FUNCTION(name) ((__typeof__(name) *)dlsym(library, #name))

static void *library;
static pmix_proc_t job = {.rank = PMIX_RANK_WILDCARD};

static bool is_connected(void) {
    const char *name = getenv("PMIX_NAMESPACE");
    if (!library) library = dlopen("libpmix.so.2", RTLD_NOW | RTLD_NOLOAD);
    if (!library || !name) return false;
    if (!*job.nspace) snprintf(job.nspace, sizeof job.nspace, "%s", name);
    return PMIX_FUNCTION(PMIx_Initialized)();
}

static struct {
    pmix_rank_t own_rank;
    atomic_bool unanswered;
    atomic_int ended;
} watch = {.ended = -1};

/* Open MPI 5 lists the processes, and 4 wraps each in an entry. */
static const pmix_proc_info_t *process_at(const pmix_data_array_t *table, size_t i) {
    if (table->type == PMIX_PROC_INFO) return (const pmix_proc_info_t *)table->array + i;
    if (table->type != PMIX_INFO) return NULL;
    const pmix_value_t *entry = &((const pmix_info_t *)table->array)[i].value;
    return entry->type == PMIX_PROC_INFO ? entry->data.pinfo : NULL;
}

static bool is_gone(pid_t process) { return kill(process, 0) != 0 && errno == ESRCH; }

/* Open MPI gives no state for a rank that has ended well, nor for one on mpirun's own host that has
 * only closed its output. The system tells those apart, unless a container hides them. */
static bool has_ended(const pmix_proc_info_t *other, const pmix_proc_info_t *own) {
    if (other->state == PMIX_PROC_STATE_TERMINATED) return true;
    if (other->state != PMIX_PROC_STATE_UNDEF || other->pid <= 0 || own->pid <= 0) return false;
    if (!other->hostname || !own->hostname) return false;
    return strcmp(other->hostname, own->hostname) != 0 ||
           (is_gone(other->pid) && !is_gone(own->pid));
}

static void read_table(const pmix_data_array_t *table) {
    const pmix_proc_info_t *own = NULL, *other;
    for (size_t i = 0; i < table->size; i++)
        if ((other = process_at(table, i)) && other->proc.rank == watch.own_rank) own = other;
    for (size_t i = 0; own && i < table->size && watch.ended < 0; i++)
        if ((other = process_at(table, i)) && has_ended(other, own))
            watch.ended = (int)other->proc.rank;
}

/* On PMIx's thread. After a query fails, no more are made. */
static void on_answer(pmix_status_t status, pmix_info_t *results, size_t count, void *unused,
                      pmix_release_cbfunc_t release, void *context) {
    (void)unused;
    for (size_t i = 0; status == PMIX_SUCCESS && i < count; i++)
        if (results[i].value.type == PMIX_DATA_ARRAY && results[i].value.data.darray)
            read_table(results[i].value.data.darray);
    if (release) release(context);
    watch.unanswered = status != PMIX_SUCCESS;
}

int gr_pmix_ended_rank(int own_rank) {
    static char *keys[] = {PMIX_QUERY_PROC_TABLE, NULL};
    static pmix_info_t of_job = {PMIX_NSPACE, .value = {PMIX_STRING, .data.string = job.nspace}};
    static pmix_query_t query = {keys, &of_job, 1};
    if (watch.ended < 0 && !watch.unanswered && is_connected()) {
        watch.own_rank = (pmix_rank_t)own_rank;
        watch.unanswered = true;
        PMIX_FUNCTION(PMIx_Query_info_nb)(&query, 1, on_answer, NULL);
    }
    return watch.ended;
}

static bool policy_starts_with(const char *key, const char *start) {
    pmix_info_t only_if_known = {PMIX_OPTIONAL, .value = {PMIX_BOOL, .data.flag = true}};
    pmix_value_t *value = NULL;
    if (PMIX_FUNCTION(PMIx_Get)(&job, key, &only_if_known, 1, &value) != PMIX_SUCCESS) return false;
    char *policy = value->type == PMIX_STRING ? value->data.string : NULL;
    bool starts = policy && strncmp(policy, start, strlen(start)) == 0;
    free(policy), free(value);
    return starts;
}

/* A binding that was asked for lacks IF-SUPPORTED, and a list of cores or a count for each rank
 * shows in the mapping. */
bool gr_pmix_bound_by_default(void) {
    return getenv("PRTE_LAUNCHED") && is_connected() &&
           policy_starts_with(PMIX_BINDTO, "CORE:IF-SUPPORTED") &&
           policy_starts_with(PMIX_MAPBY, "BYCORE:NOOVERSUBSCRIBE");
}

#else
int gr_pmix_ended_rank(int own_rank) { return (void)own_rank, -1; }
bool gr_pmix_bound_by_default(void) { return false; }
#endif
