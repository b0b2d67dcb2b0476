/* grain_hdf5_reader: the program in which other tools' HDF5 files are read. The HDF5 module starts
 * it, and names itself as the argument. runtime/io/hdf5/module/worker.h explains why. */
#include <dlfcn.h>
#include <stddef.h>

int main(int count, char **arguments) {
    void *module = count == 2 ? dlopen(arguments[1], RTLD_NOW) : NULL;
    void *serve = module ? dlsym(module, "gr_hdf5_serve") : NULL;
    return serve ? ((int (*)(void))serve)() : 2;
}
