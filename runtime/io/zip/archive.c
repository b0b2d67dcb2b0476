/* Zip archives, through the libzip module. */
#include "runtime/io/zip/archive.h"

#include <string.h>

#include "runtime/core/module.h"
#include "runtime/core/pool.h"

const gr_zip *gr_libzip(void) {
    return gr_failed() ? NULL : gr_module("zip", "libzip (libzip-dev)");
}

static void add_member(void *job, int total, const char *name, gr_byte_range range) {
    gr_zip_directory *directory = job;
    if (directory->count == 0) {
        directory->names = gr_scratch((size_t)total, sizeof *directory->names);
        directory->ranges = gr_scratch((size_t)total, sizeof *directory->ranges);
    }
    const char *copy = gr_scratch_text(name, strlen(name));
    if (gr_failed()) return;
    directory->names[directory->count] = copy;
    directory->ranges[directory->count++] = range;
}

gr_zip_directory gr_zip_locate(const char *path) {
    gr_zip_directory directory = {0};
    gr_source file;
    const gr_zip *zip = gr_libzip();
    if (!zip || !gr_open_source(&file, path)) return directory;
    zip->locate(path, file.size, add_member, &directory);
    gr_close_source(&file);
    return directory;
}
