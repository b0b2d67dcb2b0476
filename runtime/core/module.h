/* grain's loadable modules: the parts whose libraries are too slow to load at start-up. */
#pragma once

/* Returns the table `gr_<name>_module` from libgrain_<name>.so, which lies beside libgrain.
 * Otherwise fails, naming the `packages` to install, and returns NULL. */
const void *gr_module(const char *name, const char *packages);
/* The same without failing. With NULL, `why` is the loader's message, or NULL for no such file. */
const void *gr_find_module(const char *name, const char **why);
