/* HDF5 files, for Lua. */
#include "bindings/io/hdf5.h"

#include "bindings/tensor/handles.h"
#include "runtime/core/tracing.h"
#include "runtime/io/hdf5/named_tensors.h"

/* A caller that has an object knows that the module is there. */
static const gr_hdf5 *enter(void) {
    const gr_hdf5 *h5 = gr_hdf5_load();
    if (h5) h5->enter();
    return h5;
}

static int leave(void) {
    gr_hdf5_load()->leave();
    return gr_failed() ? -1 : 0;
}

void grb_h5_describe(gr_h5_object *object, grb_h5_reply *reply) {
    static const char *const kinds[] = {[GR_H5_UNSUPPORTED] = "unsupported",
                                        [GR_H5_GROUP] = "group",
                                        [GR_H5_NUMBERS] = "numbers",
                                        [GR_H5_TEXT] = "text"};
    *reply = (grb_h5_reply){.object = object,
                            .kind = kinds[object->kind],
                            .dtype = gr_dtype_name(object->dtype),
                            .tag = object->tag,
                            .problem = object->problem,
                            .rank = object->shape.count,
                            .address = (double)object->address,
                            .is_ours = object->is_ours,
                            .checksummed = object->checksummed};
    for (int axis = 0; axis < reply->rank; axis++)
        reply->shape[axis] = (double)object->shape.at[axis];
}

static int leave_with_object(gr_h5_object *object, grb_h5_reply *reply) {
    if (object) grb_h5_describe(object, reply);
    return leave();
}

static int leave_with_texts(gr_h5_texts texts, grb_h5_reply *reply) {
    *reply = (grb_h5_reply){.count = (double)texts.count, .bytes = texts.bytes, .ends = texts.ends};
    return leave();
}

static const gr_hdf5 *enter_for_new_file(void) {
    enum { NEEDED_BYTES = 16 << 20 }; /* for HDF5's caches and one slab */
    if (!gr_ensure_mappable(NEEDED_BYTES)) gr_fail_memory(NEEDED_BYTES);
    return !gr_failed() && gr_untraced("use files") ? enter() : NULL;
}

int grb_h5_open_file(const char *path, const char *image, double size, grb_h5_reply *reply) {
    const gr_hdf5 *h5 = enter_for_new_file();
    return h5 ? leave_with_object(h5->open_file(path, image, (int64_t)size), reply) : -1;
}

int grb_h5_create_file(const char *path, double least_bytes, grb_h5_reply *reply) {
    const gr_hdf5 *h5 = enter_for_new_file();
    return h5 ? leave_with_object(h5->create_file(path, least_bytes), reply) : -1;
}

int grb_h5_commit(gr_h5_object *root, grb_h5_reply *reply) {
    return leave_with_texts(enter()->commit(root), reply);
}

void grb_h5_close(gr_h5_object *object) {
    bool was_pending = gr_failed();
    enter()->close(object);
    if (leave() < 0 && !was_pending) gr_clear_error();
}

int grb_h5_names(gr_h5_object *object, bool of_attributes, grb_h5_reply *reply) {
    return leave_with_texts(enter()->names(object, of_attributes), reply);
}

int grb_h5_open(gr_h5_object *parent, const char *name, bool is_attribute, bool for_rows,
                grb_h5_reply *reply) {
    gr_h5_opening how = is_attribute ? GR_H5_ATTRIBUTE
                        : for_rows   ? GR_H5_MEMBER_FOR_ROWS
                                     : GR_H5_MEMBER;
    return leave_with_object(enter()->open(parent, name, how), reply);
}

int grb_h5_read(grb_state *state, gr_h5_object *object, const double *region) {
    size_t mark = grb_begin(state);
    gr_region part = {object->shape, object->shape, object->shape};
    for (int64_t axis = 0; region && axis < object->shape.count; axis++) {
        part.start.at[axis] = (int64_t)region[3 * axis];
        part.count.at[axis] = (int64_t)region[3 * axis + 1];
        part.step.at[axis] = (int64_t)region[3 * axis + 2];
    }
    enter();
    gr_tensor *x = gr_h5_read_tensor(object, region ? &part : NULL);
    leave();
    return grb_end(state, mark, GR_TENSORS(x));
}

int grb_h5_read_rows(grb_state *state, gr_h5_object *object, const double *rows, int count,
                     bool now) {
    size_t mark = grb_begin(state);
    int64_t *from_zero = gr_scratch((size_t)count, sizeof *from_zero);
    for (int i = 0; from_zero && i < count; i++) from_zero[i] = (int64_t)rows[i] - 1;
    gr_ints shape = object->shape;
    shape.at[0] = count;
    gr_tensor *x =
        now && gr_untraced("use files") ? gr_describe(shape, object->dtype, GR_CPU) : NULL;
    const gr_hdf5 *h5 = enter();
    if (x && h5->can_supply(object, (double)gr_numel(x))) gr_allocate(x);
    if (!gr_failed()) h5->read_rows(object, from_zero, count, x ? x->data : NULL);
    leave();
    return grb_end(state, mark, x ? GR_TENSORS(x) : GRB_NOTHING);
}

int grb_h5_read_into(grb_state *state, gr_h5_object *object, double id) {
    size_t mark = grb_begin(state);
    enter();
    gr_h5_read_into(object, grb_tensor(state, id));
    leave();
    return grb_end(state, mark, GRB_NOTHING);
}

int grb_h5_read_texts(gr_h5_object *object, grb_h5_reply *reply) {
    return leave_with_texts(enter()->read_texts(object), reply);
}

int grb_h5_verify(gr_h5_object *object) {
    enter()->verify(object);
    return leave();
}

int grb_h5_add_group(gr_h5_object *parent, const char *name, grb_h5_reply *reply) {
    return leave_with_object(enter()->add_group(parent, name), reply);
}

int grb_h5_add_tensor(grb_state *state, gr_h5_object *parent, const char *name, double id,
                      grb_h5_reply *reply) {
    size_t mark = grb_begin(state);
    enter();
    leave_with_object(gr_h5_add_tensor(parent, name, grb_tensor(state, id)), reply);
    return grb_end(state, mark, GRB_NOTHING);
}

int grb_h5_add_texts(gr_h5_object *parent, const char *name, const char *bytes, double count,
                     double width, grb_h5_reply *reply) {
    const gr_hdf5 *h5 = enter();
    gr_ints shape = count < 0 ? GR_SCALAR : GR_INTS((int64_t)count);
    gr_h5_object *dataset = h5->add_dataset(parent, name, shape, GR_UINT8, (int64_t)width);
    if (dataset) h5->write(dataset, NULL, bytes);
    return leave_with_object(dataset, reply);
}

int grb_h5_add_link(gr_h5_object *parent, const char *name, const char *existing_path) {
    enter()->add_link(parent, name, existing_path);
    return leave();
}

int grb_h5_set_tag(gr_h5_object *object, const char *tag) {
    enter()->set_tag(object, tag);
    return leave();
}
