/* Listing, opening and describing what a file holds, without ever reaching outside it. */
#include <math.h>
#include <string.h>

#include "runtime/io/hdf5/module/hdf5_file.h"

enum {
    BEST_COMPRESSION = 2048, /* deflate's is 1032 */
    LEAST_CHUNK_BYTES = 8,   /* of its entry in the index */
    WORK_PER_INDEX_ENTRY = 64,
    ROW_CACHE_BYTES = 256 << 20,
    ROW_CACHE_SLOTS = 65521
};

/* ---- Names ---- */

/* A damaged index may list its names in a circle. Comparing each with the one at the last power of
 * two finds that within two turns (Brent's method). */
static bool is_repeated(const h5_file *file, const char *name) {
    if (file->text_count < 2) return false;
    int64_t earlier = (INT64_C(1) << (63 - __builtin_clzll((uint64_t)file->text_count))) - 1;
    size_t begin = (size_t)file->ends[earlier - 1], length = (size_t)file->ends[earlier] - begin;
    return strlen(name) == length && memcmp(file->text + begin, name, length) == 0;
}

static herr_t add_member(hid_t group, const char *name, const H5L_info_t *link, void *file) {
    (void)group, (void)link;
    if (GR_REQUIRE(!is_repeated(file, name), "it is damaged: it lists a name twice"))
        h5_add_text(file, name, strlen(name));
    return gr_failed();
}

static herr_t add_attribute(hid_t owner, const char *name, const H5A_info_t *info, void *file) {
    (void)info;
    return add_member(owner, name, NULL, file);
}

gr_h5_texts h5_names(gr_h5_object *object, bool of_attributes) {
    h5_object *o = h5_of(object);
    o->file->text_count = 0;
    if (!h5_is_intact(o->file) || o->id < 0) return h5_texts(o->file);
    if (of_attributes)
        h5_check(H5Aiterate2(o->id, H5_INDEX_NAME, H5_ITER_NATIVE, NULL, add_attribute, o->file));
    else h5_check(H5Literate(o->id, H5_INDEX_NAME, H5_ITER_NATIVE, NULL, add_member, o->file));
    return h5_texts(o->file);
}

/* ---- grain's own attributes ---- */

/* Reads exactly `count` values. False, and no error, if there is no such attribute. */
static bool read_attribute(hid_t owner, const char *name, hid_t type, int64_t count, void *data) {
    if (gr_failed() || h5_check(H5Aexists(owner, name)) <= 0) return false;
    hid_t attribute = h5_check(H5Aopen(owner, name, H5P_DEFAULT)), space = H5Aget_space(attribute);
    if (GR_REQUIRE(H5Sget_simple_extent_npoints(space) == count, "it has the wrong size"))
        h5_check(H5Aread(attribute, type, data));
    h5_release(space);
    h5_release(attribute);
    gr_error_context("attribute %s", name);
    return !gr_failed();
}

static void identify(h5_object *o) {
#if H5_VERSION_GE(1, 12, 0)
    H5O_info2_t info;
    if (h5_check(H5Oget_info3(o->id, &info, H5O_INFO_BASIC)) < 0) return;
    haddr_t address;
    H5VLnative_token_to_addr(o->id, info.token, &address);
#else
    H5O_info_t info;
    if (h5_check(H5Oget_info2(o->id, &info, H5O_INFO_BASIC)) < 0) return;
    haddr_t address = info.addr;
#endif
    o->is.address = (int64_t)address;
    if (!o->is.is_ours) return;
    hid_t type = h5_text_type(sizeof o->is.tag - 1);
    read_attribute(o->id, GR_TAG_ATTRIBUTE, type, 1, o->is.tag);
    h5_release(type);
}

void h5_describe_root(h5_object *root) {
    int version = GR_FORMAT_VERSION;
    root->is.is_ours = read_attribute(root->id, GR_FORMAT_ATTRIBUTE, H5T_NATIVE_INT, 1, &version);
    if (GR_REQUIRE(version >= 1 && version <= GR_FORMAT_VERSION,
                   "it has format version %d, but this grain reads up to %d; upgrade grain",
                   version, GR_FORMAT_VERSION))
        identify(root);
}

/* ---- Datasets and attributes ---- */

static void take_shape(h5_object *o, hid_t stored) {
    hsize_t sizes[H5S_MAX_RANK];
    int rank = (int)h5_check(H5Sget_simple_extent_dims(o->space, sizes, NULL));
    if (rank < 0 || rank > GR_MAX_RANK) {
        h5_refuse(o, "it has %d axes, but a tensor has at most %d", rank, GR_MAX_RANK);
        return;
    }
    o->is.shape.count = rank;
    for (int axis = 0; axis < rank; axis++) o->is.shape.at[axis] = (int64_t)sizes[axis];
    if (H5Sget_simple_extent_type(o->space) == H5S_NULL) o->is.shape = GR_INTS(0);
    o->space_rank = o->is.shape.count;
    h5_interpret(o, stored);
    double extent = (double)gr_max(o->element_bytes, (int64_t)H5Tget_size(stored));
    for (int axis = 0; axis < o->is.shape.count; axis++)
        extent *= o->is.shape.at[axis] ? (double)(uint64_t)o->is.shape.at[axis] : 1;
    if (extent >= 0x1p53) gr_fail("it declares more data than any file can hold");
}

/* Finds contiguous data in the file, to be read without HDF5's help, and its checksums. */
static void locate(h5_object *o, hid_t stored, int64_t bytes) {
    haddr_t offset = H5Dget_offset(o->id);
    if (offset == HADDR_UNDEF || bytes == 0) return;
    if (!GR_REQUIRE((double)offset + (double)bytes <= (double)o->file->size,
                    "it declares %lld bytes of data, which is more than the file holds",
                    (long long)bytes))
        return;
    o->offset = (int64_t)offset;
    o->bytes = bytes;
    o->is_direct = !o->is_variable_text && H5Tequal(stored, o->type) > 0;
    o->checksums = h5_allocate(h5_blocks(o), sizeof *o->checksums);
    o->verified = h5_allocate(h5_blocks(o), sizeof *o->verified);
    o->is.checksummed =
        read_attribute(o->id, GR_CHECKSUM_ATTRIBUTE, H5T_NATIVE_UINT32, h5_blocks(o), o->checksums);
}

static void take_chunks(h5_object *o, hid_t stored, hid_t creation) {
    hsize_t sizes[H5S_MAX_RANK];
    if (!GR_REQUIRE(H5Pget_chunk(creation, H5S_MAX_RANK, sizes) == o->space_rank,
                    "its chunks and its data differ in their number of axes"))
        return;
    o->chunk.count = o->space_rank;
    o->chunk_bytes = (double)H5Tget_size(stored);
    double count = 1;
    for (int axis = 0; axis < o->space_rank; axis++) {
        o->chunk.at[axis] = gr_max((int64_t)sizes[axis], 1);
        o->chunk_bytes *= (double)sizes[axis];
        count *= (double)gr_ceil_div(o->is.shape.at[axis], o->chunk.at[axis]);
    }
    /* Measuring the storage walks the index of chunks. */
    h5_expect_work(fmin(count, (double)o->file->size / LEAST_CHUNK_BYTES) * WORK_PER_INDEX_ENTRY);
}

static void measure_storage(h5_object *o, hid_t stored, hid_t creation) {
    H5D_layout_t layout = H5Pget_layout(creation);
    if (layout == H5D_CHUNKED) take_chunks(o, stored, creation);
    if (gr_failed()) return;
    double size = (double)H5Tget_size(stored), storage = (double)H5Dget_storage_size(o->id);
    int64_t bytes = H5Sget_simple_extent_npoints(o->space) * (int64_t)size;
    if (layout == H5D_CONTIGUOUS && storage > 0) locate(o, stored, bytes);
    if (layout == H5D_COMPACT && storage < (double)bytes)
        gr_fail("it declares %lld bytes of data, but holds %.0f", (long long)bytes, storage);
    if (storage > (double)o->file->size) storage = (double)o->file->size;
    o->most_chunks = storage / fmax(o->chunk_bytes, 1);
    if (H5Pget_nfilters(creation) > 0 && storage > 0) {
        o->most_chunks = fmin(o->most_chunks * BEST_COMPRESSION, storage);
        storage *= BEST_COMPRESSION;
        if (o->chunk_bytes > storage + GR_MAX_UNBACKED_BYTES)
            gr_fail("its chunks are far larger than the file stores");
    }
    o->backed_bytes = storage / size * (double)H5Tget_size(o->type);
}

/* Chunks and variable-length strings lie in structures without checksums. */
static bool is_as_grain_writes(hid_t stored, hid_t creation) {
    H5D_layout_t layout = H5Pget_layout(creation);
    return (layout == H5D_COMPACT || layout == H5D_CONTIGUOUS) &&
           H5Tget_class(stored) != H5T_ARRAY && H5Tis_variable_str(stored) == 0;
}

static void describe_dataset(h5_object *o) {
    hid_t creation = h5_check(H5Dget_create_plist(o->id)), stored = h5_check(H5Dget_type(o->id));
    if (!h5_is_worker && !is_as_grain_writes(stored, creation)) {
        o->is_remote = true;
    } else if (H5Pget_external_count(creation) > 0 || H5Pget_layout(creation) == H5D_VIRTUAL) {
        /* Asking for a virtual dataset's shape would open its sources. */
        h5_refuse(o, "its data lies in other files, which grain does not open");
    } else if (!gr_failed()) {
        o->space = h5_check(H5Dget_space(o->id));
        take_shape(o, stored);
    }
    if (!gr_failed() && o->is.kind != GR_H5_UNSUPPORTED) measure_storage(o, stored, creation);
    h5_release(stored);
    h5_release(creation);
}

static gr_h5_object *open_attribute(h5_object *owner, const char *name) {
    h5_object *o = h5_adopt(owner->file, h5_check(H5Aopen(owner->id, name, H5P_DEFAULT)));
    if (!o) return NULL;
    hid_t stored = h5_check(H5Aget_type(o->id));
    o->is_attribute = true;
    o->space = h5_check(H5Aget_space(o->id));
    o->backed_bytes = (double)o->file->size;
    take_shape(o, stored);
    o->is_remote = !h5_is_worker && o->is_variable_text;
    h5_release(stored);
    return h5_unless_failed(o);
}

/* ---- Links ---- */

static herr_t stay_inside(const char *file, const char *group, const char *other_file,
                          const char *other_name, unsigned *flags, hid_t access, void *unused) {
    (void)file, (void)group, (void)other_file, (void)other_name, (void)flags, (void)access;
    return (void)unused, -1;
}

/* Scattered rows are read straight from a plain chunk, but a filtered one is worth keeping. */
static void reopen_for_rows(h5_object *o, hid_t group, const char *name, hid_t access) {
    hid_t creation = h5_check(H5Dget_create_plist(o->id));
    size_t bytes = H5Pget_nfilters(creation) > 0 ? ROW_CACHE_BYTES : 0;
    h5_release(creation);
    h5_release(o->id);
    H5Pset_chunk_cache(access, ROW_CACHE_SLOTS, bytes, H5D_CHUNK_CACHE_W0_DEFAULT);
    o->id = h5_check(H5Dopen2(group, name, access));
}

static void follow(h5_object *o, hid_t group, const char *name, bool is_soft, bool for_rows) {
    hid_t access = H5P_DEFAULT;
    if (is_soft || for_rows) {
        access = h5_check(H5Pcreate(H5P_DATASET_ACCESS));
        h5_check(H5Pset_elink_cb(access, stay_inside, NULL));
    }
    o->id = gr_failed() ? H5I_INVALID_HID : H5Oopen(group, name, access);
    if (o->id < 0 && is_soft) h5_refuse(o, "it is a link to nothing in this file");
    else if (h5_check(o->id) >= 0 && for_rows && H5Iget_type(o->id) == H5I_DATASET)
        reopen_for_rows(o, group, name, access);
    h5_release(access);
}

static bool leads_to_checksummed_header(const h5_object *owner, const H5L_info_t *link) {
    if (link->type != H5L_TYPE_HARD) return false;
#if H5_VERSION_GE(1, 12, 0)
    haddr_t address = HADDR_UNDEF;
    H5VLnative_token_to_addr(owner->id, link->u.token, &address);
#else
    haddr_t address = link->u.address;
#endif
    return h5_has_checksummed_header(owner->file, address);
}

gr_h5_object *h5_open(gr_h5_object *parent, const char *name, gr_h5_opening how) {
    h5_object *owner = h5_of(parent);
    H5L_info_t link;
    if (!h5_is_intact(owner->file)) return NULL;
    if (how == GR_H5_ATTRIBUTE) return open_attribute(owner, name);
    h5_check(H5Lget_info(owner->id, name, &link, H5P_DEFAULT));
    h5_object *o = h5_adopt(owner->file, H5I_INVALID_HID);
    if (!o) return NULL;
    o->is_remote = !h5_is_worker && !leads_to_checksummed_header(owner, &link);
    if (o->is_remote) return &o->is;
    if (link.type == H5L_TYPE_HARD || link.type == H5L_TYPE_SOFT)
        follow(o, owner->id, name, link.type == H5L_TYPE_SOFT, how == GR_H5_MEMBER_FOR_ROWS);
    else h5_refuse(o, "it is a link to another file, which grain does not follow");
    if (o->id < 0) return h5_unless_failed(o);
    identify(o);
    if (H5Iget_type(o->id) == H5I_GROUP) o->is.kind = GR_H5_GROUP;
    else if (H5Iget_type(o->id) == H5I_DATASET) describe_dataset(o);
    else h5_refuse(o, "it is a named type, not data");
    return h5_unless_failed(o);
}

void h5_select_box(hid_t space, int rank, const gr_region *box) {
    hsize_t start[GR_MAX_RANK], count[GR_MAX_RANK], step[GR_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        start[axis] = (hsize_t)box->start.at[axis];
        count[axis] = (hsize_t)box->count.at[axis];
        step[axis] = (hsize_t)box->step.at[axis];
    }
    if (rank > 0) h5_check(H5Sselect_hyperslab(space, H5S_SELECT_SET, start, step, count, NULL));
}

hid_t h5_select(h5_object *o, const gr_region *region) {
    if (!region || o->space_rank == 0) {
        H5Sselect_all(o->space);
        return h5_check(H5Scopy(o->space));
    }
    hsize_t sizes[GR_MAX_RANK];
    for (int axis = 0; axis < o->space_rank; axis++) sizes[axis] = (hsize_t)region->count.at[axis];
    h5_select_box(o->space, o->space_rank, region);
    return h5_check(H5Screate_simple(o->space_rank, sizes, NULL));
}
