/* Loads a module from the folder that libgrain itself came from. */
#include "runtime/core/module.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/cpu/address_space.h"
#include "runtime/core/error.h"
#include "runtime/core/storage.h"

static const char no_memory[] = "out of memory: loading a library takes 64 MB of address space";
static char folder[PATH_MAX];

/* At load time, while a relative path still means what it meant to the loader. */
__attribute__((constructor)) static void find_folder(void) {
    Dl_info self;
    if (dladdr(folder, &self) && realpath(self.dli_fname, folder)) *strrchr(folder, '/') = '\0';
}

const void *gr_find_module(const char *name, const char **why) {
    char path[PATH_MAX + 64], symbol[64];
    snprintf(path, sizeof path, "%s/libgrain_%s.so", folder, name);
    snprintf(symbol, sizeof symbol, "gr_%s_module", name);
    *why = NULL;
    if (access(path, F_OK) != 0) return NULL;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
    if (!library && !gr_ensure_mappable(GR_LIBRARY_BYTES)) return *why = no_memory, NULL;
    if (!library) library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const void *table = library ? dlsym(library, symbol) : NULL;
    if (!table) *why = dlerror();
    return table;
}

const void *gr_module(const char *name, const char *packages) {
    const char *why;
    const void *table = gr_find_module(name, &why);
    if (table) return table;
    if (why == no_memory) gr_fail("%s", why);
    else if (why)
        gr_fail("this needs %s: install that, then build grain again (%s)", packages, why);
    else
        gr_fail("this needs %s: install that, then build grain again (%s has no libgrain_%s.so)",
                packages, folder, name);
    return NULL;
}
