/* Adding groups, datasets and links to a new file, so that every byte of them has a checksum. */
#include <fcntl.h>
#include <string.h>

#include "runtime/io/hdf5/module/hdf5_file.h"

enum {
    COMPACT_BYTES = 1024, /* data this small lies in its header, which HDF5 checks */
    LONGEST_NAME = 4000,  /* a longer one would lie outside the blocks that HDF5 checks */
    WRITE_BACK_BYTES = 1 << 20
};

hid_t h5_without_times(hid_t class) {
    hid_t creation = h5_check(H5Pcreate(class));
    H5Pset_obj_track_times(creation, false);
    return creation;
}

/* A `count` of 0 makes a scalar. */
static void add_attribute(hid_t owner, const char *name, hid_t stored, hid_t type, hsize_t count,
                          const void *data) {
    if (gr_failed()) return;
    hid_t space = h5_check(H5Screate_simple(count > 0, &count, NULL));
    hid_t attribute = h5_check(H5Acreate2(owner, name, stored, space, H5P_DEFAULT, H5P_DEFAULT));
    if (attribute >= 0) h5_check(H5Awrite(attribute, type, data));
    h5_release(attribute);
    h5_release(space);
}

void h5_write_version(h5_object *root) {
    add_attribute(root->id, GR_FORMAT_ATTRIBUTE, H5T_STD_I32LE, H5T_NATIVE_INT, 0,
                  &(int){GR_FORMAT_VERSION});
}

void h5_set_tag(gr_h5_object *object, const char *tag) {
    hid_t type = h5_text_type((int64_t)strlen(tag));
    add_attribute(h5_of(object)->id, GR_TAG_ATTRIBUTE, type, type, 0, tag);
    h5_release(type);
}

/* New properties for a link of this name; negative on failure. */
static hid_t link_named(const char *name) {
    if (gr_failed() || !GR_REQUIRE(!strchr(name, '/'), "a name cannot hold a slash") ||
        !GR_REQUIRE(strlen(name) <= LONGEST_NAME, "a key is longer than %d bytes", LONGEST_NAME))
        return H5I_INVALID_HID;
    hid_t link = h5_check(H5Pcreate(H5P_LINK_CREATE));
    H5Pset_char_encoding(link, H5T_CSET_UTF8);
    return link;
}

void h5_add_link(gr_h5_object *parent, const char *name, const char *existing_path) {
    hid_t link = link_named(name), group = h5_of(parent)->id;
    if (link >= 0) h5_check(H5Lcreate_hard(group, existing_path, group, name, link, H5P_DEFAULT));
    h5_release(link);
}

gr_h5_object *h5_add_group(gr_h5_object *parent, const char *name) {
    hid_t link = link_named(name);
    if (link < 0) return NULL;
    h5_object *owner = h5_of(parent);
    hid_t creation = h5_without_times(H5P_GROUP_CREATE);
    h5_object *o =
        h5_adopt(owner->file, h5_check(H5Gcreate2(owner->id, name, link, creation, H5P_DEFAULT)));
    h5_release(creation);
    h5_release(link);
    return h5_unless_failed(o);
}

gr_h5_object *h5_add_dataset(gr_h5_object *parent, const char *name, gr_ints shape, gr_dtype dtype,
                             int64_t width) {
    h5_object *owner = h5_of(parent), *o = h5_adopt(owner->file, H5I_INVALID_HID);
    if (!o) return NULL;
    hsize_t sizes[GR_MAX_RANK];
    for (int axis = 0; axis < shape.count; axis++) sizes[axis] = (hsize_t)shape.at[axis];
    o->is.shape = shape;
    o->space_rank = shape.count;
    o->space = h5_check(H5Screate_simple(shape.count, sizes, NULL));
    o->type = width ? h5_text_type(width) : h5_type(dtype, H5T_ORDER_LE);
    o->element_bytes = width ? width : gr_dtype_size(dtype);
    o->bytes = h5_count(shape) * o->element_bytes;
    o->is.checksummed = o->bytes > COMPACT_BYTES;
    o->checksums = h5_allocate(h5_blocks(o), sizeof *o->checksums);

    hid_t link = link_named(name), creation = h5_without_times(H5P_DATASET_CREATE);
    if (o->bytes > 0 && !o->is.checksummed) H5Pset_layout(creation, H5D_COMPACT);
    if (link >= 0)
        o->id =
            h5_check(H5Dcreate2(owner->id, name, o->type, o->space, link, creation, H5P_DEFAULT));
    h5_release(creation);
    h5_release(link);
    return h5_unless_failed(o);
}

void h5_write(gr_h5_object *dataset, const gr_region *region, const void *data) {
    h5_object *o = h5_of(dataset);
    int64_t bytes = h5_count(region ? region->count : dataset->shape) * o->element_bytes;
    if (gr_failed() || bytes == 0) return;
    h5_add_to_checksums(o, data, bytes);
    hid_t memory = h5_select(o, region);
    if (!gr_failed()) h5_check(H5Dwrite(o->id, o->type, memory, o->space, H5P_DEFAULT, data));
    h5_release(memory);
    /* The disk can begin now, which leaves the final flush little to wait for. */
    if (o->file->descriptor >= 0 && bytes >= WRITE_BACK_BYTES)
        sync_file_range(o->file->descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
    if (dataset->checksummed && o->written == o->bytes)
        add_attribute(o->id, GR_CHECKSUM_ATTRIBUTE, H5T_STD_U32LE, H5T_NATIVE_UINT32,
                      (hsize_t)h5_blocks(o), o->checksums);
}
