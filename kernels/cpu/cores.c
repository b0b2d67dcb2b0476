/* How many cores this process may keep busy. */
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/parallel.h"

/* The number at a place in a file's first line, from 0; or 0 for anything else, such as "max". */
static int64_t number_in(const char *folder, const char *name, int place) {
    char path[PATH_MAX + 64], line[64] = "", *rest = line;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    int64_t number = 0;
    if (fgets(line, sizeof line, file))
        for (int i = 0; i <= place; i++) number = strtoll(rest, &rest, 10);
    fclose(file);
    return number;
}

/* The least quota of a control group and of those above it, in either version's files. A container
 * may see its own group at the root, so a folder that is missing just sets no limit. */
static int64_t quota_of(const char *root, const char *group) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s", root, group);
    int64_t cores = GR_MAX_THREADS;
    for (; strlen(folder) >= strlen(root); *strrchr(folder, '/') = '\0') {
        int64_t quota = number_in(folder, "cpu.max", 0) + number_in(folder, "cpu.cfs_quota_us", 0);
        int64_t period =
            number_in(folder, "cpu.max", 1) + number_in(folder, "cpu.cfs_period_us", 0);
        if (quota > 0 && period > 0) cores = gr_min(cores, gr_ceil_div(quota, period));
    }
    return cores;
}

int64_t gr_available_cores(void) {
    cpu_set_t mask;
    int64_t cores =
        sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : GR_MAX_THREADS;
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (!groups) return cores;
    /* A line is "number:controllers:path", and version 2 names no controllers. */
    for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) {
        line[strcspn(line, "\n")] = '\0';
        const char *path = strstr(line, ":/");
        if (path && strncmp(line, "0::", 3) == 0)
            cores = gr_min(cores, quota_of("/sys/fs/cgroup", path + 1));
        else if (path && (strstr(line, ":cpu,") || strstr(line, "cpu:/")))
            cores = gr_min(cores, quota_of("/sys/fs/cgroup/cpu", path + 1));
    }
    fclose(groups);
    return cores;
}
