/* Tensors in and out of HDF5 datasets, a slab at a time so that none is copied whole. */
#include "runtime/io/hdf5/named_tensors.h"

#include <stdatomic.h>

#include "kernels/cpu/parallel.h"
#include "runtime/core/layout.h"
#include "runtime/core/module.h"
#include "runtime/core/tracing.h"
#include "runtime/io/stream.h"

enum { SLAB_BYTES = 8 << 20 };

static _Atomic(const gr_hdf5 *) loaded;

const gr_hdf5 *gr_hdf5_load(void) {
    if (!loaded) loaded = gr_module("hdf5", "HDF5 (libhdf5-dev)");
    return loaded;
}

void gr_h5_in_parallel(int64_t count, void (*task)(void *job, int64_t item, int part), void *job) {
    gr_parallel_items((int)gr_max(1, gr_min(gr_threads(), count)), count, task, job);
}

typedef void slab_task(gr_h5_object *dataset, const gr_region *slab, gr_tensor *part);

/* Cuts `region` of `x` along `axis` and those after it, into slabs that come in row-major order. */
static void each_slab(gr_h5_object *dataset, gr_tensor *x, gr_region region, int axis,
                      slab_task *task) {
    int64_t bytes = gr_dtype_size(x->dtype);
    for (int i = axis; i < x->rank; i++) bytes *= region.count.at[i];
    if (bytes <= SLAB_BYTES) {
        size_t mark = gr_pool_begin();
        task(dataset, &region, gr_slice(x, &region));
        gr_pool_end(mark);
        return;
    }
    int64_t size = x->shape[axis], rows = SLAB_BYTES / (bytes / size);
    for (int64_t at = 0; at < size && !gr_failed(); at += region.count.at[axis]) {
        region.start.at[axis] = at;
        region.count.at[axis] = gr_max(1, gr_min(rows, size - at));
        each_slab(dataset, x, region, axis + 1, task);
    }
}

static void write_slab(gr_h5_object *dataset, const gr_region *slab, gr_tensor *part) {
    loaded->write(dataset, slab, gr_encode(part)->data);
}

static void read_slab(gr_h5_object *dataset, const gr_region *slab, gr_tensor *part) {
    gr_assign(part, gr_to_device(gr_h5_read_tensor(dataset, slab), part->device));
}

gr_h5_object *gr_h5_add_tensor(gr_h5_object *group, const char *name, gr_tensor *x) {
    if (!GR_REQUIRE(x->data || gr_numel(x) == 0, "this tensor has no values to save")) return NULL;
    gr_h5_object *dataset = loaded->add_dataset(group, name, gr_shape(x), x->dtype, 0);
    if (dataset && gr_numel(x) > 0) each_slab(dataset, gr_detach(x), gr_whole(x), 0, write_slab);
    return gr_failed() ? NULL : dataset;
}

gr_tensor *gr_h5_read_tensor(gr_h5_object *object, const gr_region *region) {
    gr_tensor *x = gr_describe(region ? region->count : object->shape, object->dtype, GR_CPU);
    if (loaded->can_supply(object, (double)gr_numel(x))) gr_allocate(x);
    if (!gr_failed()) loaded->read(object, region, x->data);
    return gr_failed() ? gr_poison() : x;
}

void gr_h5_read_into(gr_h5_object *object, gr_tensor *x) {
    if (!GR_REQUIRE(gr_has_shape(x, object->shape) && x->data, "it does not fit the tensor"))
        return;
    if (x->device == GR_CPU && x->dtype == object->dtype && gr_is_contiguous(x)) {
        x->storage->version++;
        loaded->read(object, NULL, x->data);
    } else {
        each_slab(object, gr_detach(x), gr_whole(x), 0, read_slab);
    }
}

static bool enter(void) {
    if (gr_failed() || !gr_untraced("use files") || !gr_hdf5_load()) return false;
    loaded->enter();
    return true;
}

static void leave(gr_h5_object *root) {
    if (root) loaded->close(root);
    loaded->leave();
}

void gr_save(const char *path, gr_named_tensors content) {
    if (!enter()) return;
    size_t mark = gr_pool_begin();
    gr_h5_object *root = loaded->create_file(path, gr_content_bytes(content));
    for (int i = 0; i < content.count && !gr_failed(); i++) {
        gr_h5_object *dataset = gr_h5_add_tensor(root, content.names[i], content.tensors[i]);
        if (dataset) loaded->close(dataset);
        gr_error_context("%s", content.names[i]);
    }
    if (!gr_failed()) loaded->commit(root);
    leave(root);
    gr_pool_end(mark);
    gr_error_context("save: %s", path);
}

static gr_named_tensors load(const char *path, const char *bytes, size_t size) {
    if (!enter()) return (gr_named_tensors){0};
    gr_h5_object *root = loaded->open_file(path, bytes, (int64_t)size);
    gr_h5_texts names = root ? loaded->names(root, false) : (gr_h5_texts){0};
    gr_named_tensors content = gr_named_list((int)names.count);
    content.count = 0;
    for (int64_t i = 0, begin = 0; i < names.count && !gr_failed();
         begin = (int64_t)names.ends[i++]) {
        char *name = gr_scratch_text(names.bytes + begin, (size_t)((int64_t)names.ends[i] - begin));
        gr_h5_object *member = name ? loaded->open(root, name, GR_H5_MEMBER) : NULL;
        if (member && member->kind == GR_H5_NUMBERS) {
            content.names[content.count] = name;
            content.tensors[content.count++] = gr_h5_read_tensor(member, NULL);
        }
        if (member) loaded->close(member);
        if (name) gr_error_context("%s", name);
    }
    leave(root);
    if (path) gr_error_context("load: %s", path);
    return gr_failed() ? (gr_named_tensors){0} : content;
}

gr_named_tensors gr_load(const char *path) { return load(path, NULL, 0); }
gr_named_tensors gr_load_bytes(const char *bytes, size_t size) { return load(NULL, bytes, size); }
