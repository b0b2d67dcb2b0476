/* A recipe is a series of steps, each of which adds something to the file. Every byte is a choice,
 * and a step that HDF5 refuses is passed over. */
#include "spec/fuzz/hdf5_builder.h"

#include <hdf5.h>
#include <sanitizer/lsan_interface.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { MOST_OBJECTS = 24, MOST_STEPS = 48, MOST_AXES = 14, MOST_WRITTEN = 1 << 18, NAME_ROOM = 8 };

typedef struct builder {
    const uint8_t *at, *end;
    hid_t objects[MOST_OBJECTS]; /* the root comes first */
    int count;
    char name[NAME_ROOM];
} builder;

/* A number below `count`; 0 once the recipe has ended. */
static unsigned choose(builder *b, size_t count) {
    return b->at < b->end && count > 0 ? *b->at++ % count : 0;
}
#define ONE_OF(b, list) (list)[choose(b, sizeof(list) / sizeof *(list))]

static hid_t any_object(builder *b) { return b->objects[choose(b, (size_t)b->count)]; }

static hid_t any_group(builder *b) {
    int place = b->count - 1 - (int)choose(b, (size_t)b->count);
    while (H5Iget_type(b->objects[place]) != H5I_GROUP) place--;
    return b->objects[place];
}

static void keep(builder *b, hid_t object) {
    if (object >= 0 && b->count < MOST_OBJECTS) b->objects[b->count++] = object;
    else if (object >= 0) H5Oclose(object);
}

/* Mostly names that mean something to grain. */
static const char *any_name(builder *b) {
    static const char *const NAMES[] = {"a",   "b",     ".a",      "..a",   "value", "1",
                                        "%31", "%61",   "%true",   "%",     "-0",    "0",
                                        "inf", ".bias", ".weight", "graph", "a.b",   "%2Ea"};
    if (choose(b, 4) < 3) return ONE_OF(b, NAMES);
    for (int i = 0; i < NAME_ROOM - 1; i++)
        if (!(b->name[i] = (char)choose(b, 256))) break;
    return b->name;
}

/* ---- Types and shapes ---- */

/* Small, or too large to read. Of those between, which are slow, there is only one. */
static hsize_t any_size(builder *b, int rank) {
    static const hsize_t SIZES[] = {2, 1, 3, 2, 1, 3, 0, 9, 1 << 30, 1ULL << 32, 1ULL << 62};
    return rank == 1 && choose(b, 64) == 63 ? 1 << 16 : ONE_OF(b, SIZES);
}

static hid_t number_type(builder *b) {
    const hid_t usual[] = {H5T_IEEE_F32LE, H5T_IEEE_F64LE, H5T_IEEE_F64BE, H5T_NATIVE_LDOUBLE,
                           H5T_STD_U8LE,   H5T_STD_I8LE,   H5T_STD_I16BE,  H5T_STD_U16LE,
                           H5T_STD_I32LE,  H5T_STD_U32LE,  H5T_STD_I64LE,  H5T_STD_U64LE};
    return H5Tcopy(ONE_OF(b, usual));
}

static hid_t odd_number_type(builder *b) {
    bool is_float = choose(b, 2);
    hid_t type = H5Tcopy(is_float ? H5T_IEEE_F64LE : choose(b, 2) ? H5T_STD_U64LE : H5T_STD_I64BE);
    size_t bytes = 1 + choose(b, 18), bits = 8 * bytes - choose(b, 8), exponent = 1 + choose(b, 12);
    if (bytes > 8) H5Tset_size(type, bytes), H5Tset_precision(type, bits);
    if (is_float && bits > exponent + 1) {
        H5Tset_fields(type, bits - 1, bits - 1 - exponent, exponent, 0, bits - 1 - exponent);
        H5Tset_ebias(type, ((size_t)1 << (exponent - 1)) - 1);
    }
    H5Tset_precision(type, bits);
    H5Tset_size(type, bytes);
    return type;
}

static hid_t text_type(builder *b) {
    static const size_t WIDTHS[] = {5, 1, 6, 15, 40, 300, H5T_VARIABLE, H5T_VARIABLE};
    hid_t type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, ONE_OF(b, WIDTHS));
    H5Tset_strpad(type, (H5T_str_t)choose(b, 3));
    H5Tset_cset(type, (H5T_cset_t)choose(b, 2));
    return type;
}

static hid_t enumeration(builder *b) {
    static const char *const MEMBERS[] = {"FALSE", "TRUE", "OTHER"};
    hid_t type = H5Tenum_create(choose(b, 2) ? H5T_STD_U64LE : H5T_STD_I8LE);
    for (unsigned i = 0, last = choose(b, 3); i <= last && i < 3; i++)
        H5Tenum_insert(type, MEMBERS[i], &(uint64_t){i ^ choose(b, 256)});
    return type;
}

static hid_t any_type(builder *b, int depth);

static hid_t holder_type(builder *b, int depth) {
    hid_t inner = any_type(b, depth + 1), type;
    unsigned kind = choose(b, 6);
    if (kind < 4) type = H5Tarray_create2(inner, 1 + kind, (hsize_t[]){1 + choose(b, 3), 2, 1, 1});
    else if (kind == 4) type = H5Tvlen_create(inner);
    else H5Tinsert(type = H5Tcreate(H5T_COMPOUND, H5Tget_size(inner)), "field", 0, inner);
    H5Tclose(inner);
    return type;
}

static hid_t any_type(builder *b, int depth) {
    switch (choose(b, 8)) {
    case 3: return odd_number_type(b);
    case 4: return text_type(b);
    case 5: return enumeration(b);
    case 6: return depth < 2 ? holder_type(b, depth) : H5Tcreate(H5T_OPAQUE, 3);
    case 7: return H5Tcopy(choose(b, 2) ? H5T_STD_B8LE : H5T_STD_REF_OBJ);
    default: return number_type(b);
    }
}

/* HDF5 does not notice a count of bytes that overflows, so the sizes stay clear of that. */
static hid_t any_space(builder *b) {
    static const int RANKS[] = {1, 0, 2, 1, 0, 2, 3, 12, 13, -1};
    hsize_t sizes[MOST_AXES];
    double count = 1;
    int rank = ONE_OF(b, RANKS);
    for (int axis = 0; axis < rank; axis++) {
        sizes[axis] = axis < 3 ? any_size(b, rank) : 1;
        count *= (double)sizes[axis];
    }
    return rank < 0 || count > 0x1p62 ? H5Screate(H5S_NULL) : H5Screate_simple(rank, sizes, NULL);
}

/* ---- Data ---- */

static double bytes_of(hid_t type, hid_t space) {
    return (double)H5Sget_simple_extent_npoints(space) * (double)H5Tget_size(type);
}

static bool is_variable_text(hid_t type) {
    if (H5Tget_class(type) != H5T_ARRAY) return H5Tis_variable_str(type) > 0;
    hid_t inner = H5Tget_super(type);
    bool answer = is_variable_text(inner);
    H5Tclose(inner);
    return answer;
}

/* A short pattern over and over; or NULL, to leave the object unwritten. */
static const void *any_data(builder *b, hid_t type, hid_t space) {
    static const char *const TEXTS[] = {"plain", "bytes", "single", "", "\xff", NULL};
    static const char *data[MOST_WRITTEN / sizeof(char *)];
    double bytes = bytes_of(type, space);
    unsigned period = (1 + choose(b, 9)) % 9;
    if (bytes > MOST_WRITTEN || period == 0) return NULL;
    memset(data, 0, (size_t)bytes);
    H5T_class_t class = H5Tget_class(type);
    if (is_variable_text(type)) {
        for (size_t i = 0; i < (size_t)bytes / sizeof *data; i++)
            data[i] = i < period ? ONE_OF(b, TEXTS) : data[i - period];
    } else if (class != H5T_COMPOUND && class != H5T_REFERENCE &&
               H5Tdetect_class(type, H5T_VLEN) <= 0 && H5Tdetect_class(type, H5T_COMPOUND) <= 0) {
        uint8_t *raw = (uint8_t *)data;
        for (size_t i = 0; i < (size_t)bytes; i++)
            raw[i] = (uint8_t)(i < period ? choose(b, 256) : raw[i - period]);
    }
    return data;
}

static void add_filters(builder *b, hid_t creation) {
    enum { LZF = 32000 };
    unsigned wanted = choose(b, 32);
    if (wanted & 1) H5Pset_shuffle(creation);
    if (wanted & 2) H5Pset_deflate(creation, 1);
    if (wanted & 4) H5Pset_fletcher32(creation);
    if (wanted & 8) H5Pset_filter(creation, LZF, H5Z_FLAG_OPTIONAL, 0, NULL);
}

static hid_t any_layout(builder *b, hid_t space) {
    hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
    hsize_t chunk[MOST_AXES];
    int rank = H5Sget_simple_extent_dims(space, chunk, NULL);
    switch (choose(b, 8)) {
    case 3: H5Pset_layout(creation, H5D_COMPACT); break;
    case 4:
    case 5:
        for (int axis = 0; axis < rank; axis++)
            chunk[axis] = chunk[axis] > 256 ? 256 : 1 + choose(b, chunk[axis] + !chunk[axis]);
        if (rank > 0) H5Pset_chunk(creation, rank, chunk), add_filters(b, creation);
        break;
    case 6: H5Pset_external(creation, "absent", 0, H5F_UNLIMITED); break;
    case 7: H5Pset_virtual(creation, space, "absent", "a", space); break;
    default: break;
    }
    return creation;
}

/* ---- Steps ---- */

static void add_dataset(builder *b) {
    hid_t group = any_group(b), type = any_type(b, 0), space = any_space(b);
    hid_t creation = any_layout(b, space), dataset = H5I_INVALID_HID;
    if (bytes_of(type, space) < 0x1p63)
        dataset = H5Dcreate2(group, any_name(b), type, space, H5P_DEFAULT, creation, H5P_DEFAULT);
    bool is_inside = H5Pget_external_count(creation) == 0 && H5Pget_layout(creation) != H5D_VIRTUAL;
    const void *data = dataset >= 0 && is_inside ? any_data(b, type, space) : NULL;
    if (data) H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data);
    keep(b, dataset);
    H5Pclose(creation);
    H5Sclose(space);
    H5Tclose(type);
}

/* Closes the type and the space. */
static void put_attribute(hid_t owner, const char *name, hid_t type, hid_t space,
                          const void *data) {
    hid_t attribute = data ? H5Acreate2(owner, name, type, space, H5P_DEFAULT, H5P_DEFAULT) : -1;
    if (attribute >= 0) H5Awrite(attribute, type, data), H5Aclose(attribute);
    H5Sclose(space);
    H5Tclose(type);
}

static void add_attribute(builder *b) {
    static const char *const OURS[] = {"grain_format", "grain_type", "grain_crc32"};
    hid_t owner = any_object(b), type = any_type(b, 0), space = any_space(b);
    const char *name = choose(b, 2) ? ONE_OF(b, OURS) : any_name(b);
    put_attribute(owner, name, type, space, any_data(b, type, space));
}

static void add_tag(builder *b) {
    static const char TAGS[][NAME_ROOM] = {"plain", "bytes", "single", "other"};
    hid_t owner = any_object(b), type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, NAME_ROOM);
    H5Tset_cset(type, H5T_CSET_UTF8);
    put_attribute(owner, "grain_type", type, H5Screate(H5S_SCALAR), ONE_OF(b, TAGS));
}

static void add_group(builder *b) {
    hid_t group = any_group(b);
    keep(b, H5Gcreate2(group, any_name(b), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
}

static void add_named_type(builder *b) {
    hid_t group = any_group(b), type = number_type(b);
    if (H5Tcommit2(group, any_name(b), type, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT) < 0)
        H5Tclose(type);
    else keep(b, type);
}

static void add_link(builder *b) {
    hid_t group = any_group(b), target = any_object(b);
    char path[4 * NAME_ROOM];
    snprintf(path, sizeof path, "%s", choose(b, 2) ? "/" : "");
    for (unsigned i = 0, steps = choose(b, 3); i < steps; i++)
        snprintf(path + strlen(path), sizeof path - strlen(path), "%s%s", i > 0 ? "/" : "",
                 any_name(b));
    const char *name = any_name(b);
    switch (choose(b, 4)) {
    case 2: H5Lcreate_soft(path, group, name, H5P_DEFAULT, H5P_DEFAULT); break;
    case 3: H5Lcreate_external("absent", "a", group, name, H5P_DEFAULT, H5P_DEFAULT); break;
    default: H5Olink(target, group, name, H5P_DEFAULT, H5P_DEFAULT);
    }
}

long build_hdf5_file(const char *path, const uint8_t *recipe, size_t size) {
    static void (*const STEPS[])(builder *) = {add_dataset,   add_dataset, add_group,     add_link,
                                               add_attribute, add_tag,     add_named_type};
    builder b = {.at = recipe, .end = recipe + size};
    __lsan_disable(); /* HDF5 leaks when it refuses a step */
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    H5PLset_loading_state(0);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_fclose_degree(access, H5F_CLOSE_STRONG);
    H5Pset_libver_bounds(access, (H5F_libver_t)choose(&b, 3), H5F_LIBVER_LATEST);
    hid_t file = H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, access);
    keep(&b, H5Gopen2(file, "/", H5P_DEFAULT));
    if (choose(&b, 2))
        put_attribute(file, "grain_format", H5Tcopy(H5T_NATIVE_INT), H5Screate(H5S_SCALAR),
                      &(int){1});
    for (int step = 0; step < MOST_STEPS && b.at < b.end; step++) ONE_OF(&b, STEPS)(&b);
    H5G_info_t root;
    H5Gget_info(file, &root);
    H5Fclose(file);
    H5Pclose(access);
    __lsan_enable();
    return (long)root.nlinks;
}

long count_open_hdf5_objects(void) { return H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_ALL); }
