/* Choosing which process reads an object, and standing in for those that a worker has open.
 *
 * An object remembers its path, so a new worker can open it again after a crash or a fork. A worker
 * may have been corrupted, so its replies are checked. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/io/hdf5/module/worker.h"

static int copy_to_memory_file(const h5_file *file) {
    int copy = memfd_create("image", MFD_CLOEXEC);
    for (int64_t done = 0, wrote; copy >= 0 && done < file->size; done += wrote) {
        wrote = write(copy, file->image + done, (size_t)(file->size - done));
        if (wrote <= 0) close(copy), copy = -1;
    }
    return GR_REQUIRE(copy >= 0, "%s", strerror(errno)) ? copy : -1;
}

static bool has_worker(h5_file *file) {
    if (file->worker >= 0) return true;
    int descriptor = file->image ? copy_to_memory_file(file) : file->descriptor;
    file->worker = h5_start_worker(descriptor);
    if (file->image && descriptor >= 0) close(descriptor);
    return file->worker >= 0;
}

static bool give_up(h5_file *file, const char *reason) {
    h5_dismiss_worker(file);
    gr_fail("%s", reason);
    return false;
}

static bool has_ended(h5_file *file) {
    return give_up(file, "the process that was reading it has ended; it may be damaged");
}

static bool is_garbled(h5_file *file) {
    return give_up(file, "it is damaged: the HDF5 library misread it");
}

static bool exchange(h5_object *o, h5_request request, const void *argument, h5_reply *reply) {
    h5_file *file = o->file;
    request.object = o->remote;
    request.unbacked_bytes = file->unbacked_bytes;
    /* If sending fails, the worker's last reply may still say why. */
    if (h5_send(file->worker, &request, sizeof request))
        h5_send(file->worker, argument, request.bytes);
    if (!h5_receive(file->worker, reply, sizeof *reply)) return has_ended(file);
    reply->error[sizeof reply->error - 1] = '\0';
    if (reply->is_last) return give_up(file, reply->error);
    if (!reply->error[0]) return true;
    const gr_h5_object *now = &reply->description.is; /* reading may show it to be unsupported */
    if (o->remote && now->kind == GR_H5_UNSUPPORTED)
        h5_refuse(o, "%.*s", (int)sizeof now->problem - 1, now->problem);
    return gr_fail("%s", reply->error), false;
}

static bool open_in_worker(h5_object *o, h5_reply *reply) {
    h5_request request = {H5_OPEN, .how = o->how, .bytes = o->path_bytes};
    if (!h5_is_intact(o->file) || !has_worker(o->file) || !exchange(o, request, o->path, reply))
        return false;
    o->remote = reply->object;
    return true;
}

static bool ask(h5_object *o, h5_request request, const void *argument, h5_reply *reply) {
    return h5_is_intact(o->file) && (o->remote || open_in_worker(o, reply)) &&
           exchange(o, request, argument, reply);
}

static void ask_for_data(h5_object *o, h5_request request, const void *argument, void *data) {
    h5_reply reply;
    if (request.data_bytes > 0 && ask(o, request, argument, &reply) &&
        !h5_receive(o->file->worker, data, request.data_bytes))
        has_ended(o->file);
}

static bool receive_texts(h5_file *file, int64_t count, int64_t bytes) {
    if (count < 0 || count > INT32_MAX || bytes < 0) return is_garbled(file);
    if (!h5_reserve_texts(file, (size_t)count, (size_t)bytes))
        return give_up(file, "out of memory");
    if (!h5_receive(file->worker, file->ends, count * (int64_t)sizeof(double)) ||
        !h5_receive(file->worker, file->text, bytes))
        return has_ended(file);
    for (int64_t i = 0; i < count; i++)
        if (!(file->ends[i] >= (i ? file->ends[i - 1] : 0) && file->ends[i] <= (double)bytes))
            return is_garbled(file);
    return true;
}

static gr_h5_texts ask_for_texts(h5_object *o, h5_request request) {
    h5_reply reply;
    o->file->text_count = 0;
    if (ask(o, request, NULL, &reply) &&
        receive_texts(o->file, reply.text_count, reply.text_bytes)) {
        o->file->text_count = reply.text_count;
        o->file->unbacked_bytes = reply.unbacked_bytes;
    }
    return h5_texts(o->file);
}

/* Whether this process can act on a description without leaving its memory. */
static bool is_valid(const h5_object *found) {
    const gr_h5_object *is = &found->is;
    if ((unsigned)is->kind > GR_H5_TEXT || (unsigned)is->dtype >= GR_DTYPE_COUNT ||
        (unsigned)is->shape.count > GR_MAX_RANK)
        return false;
    if (is->kind != GR_H5_NUMBERS) return true;
    double extent = (double)found->element_bytes;
    for (int axis = 0; axis < is->shape.count; axis++)
        extent *= (double)(uint64_t)(is->shape.at[axis] ? is->shape.at[axis] : 1);
    return extent < 0x1p53 && found->element_bytes == gr_dtype_size(is->dtype);
}

/* Contiguous numbers that need no conversion are read here, without HDF5 or the socket. */
static void take_place(h5_object *o, const h5_object *found) {
    if (o->is.kind != GR_H5_NUMBERS || found->offset < 0 || found->bytes < 0 ||
        found->bytes > o->file->size - found->offset)
        return;
    o->offset = found->offset;
    o->bytes = found->bytes;
    o->is_direct = found->is_direct && !o->is.checksummed &&
                   o->bytes == h5_count(o->is.shape) * o->element_bytes;
    o->checksums = h5_allocate(h5_blocks(o), sizeof *o->checksums);
    o->verified = h5_allocate(h5_blocks(o), sizeof *o->verified);
}

static void describe_from_worker(h5_object *o) {
    h5_reply reply;
    const h5_object *found = &reply.description;
    o->is_remote = true;
    if (!open_in_worker(o, &reply) || !(is_valid(found) || is_garbled(o->file))) return;
    o->is = found->is;
    o->is.tag[sizeof o->is.tag - 1] = o->is.problem[sizeof o->is.problem - 1] = '\0';
    o->element_bytes = found->element_bytes;
    o->is_uint64 = found->is_uint64 && o->is.dtype == GR_INT64;
    o->backed_bytes = found->backed_bytes;
    take_place(o, found);
}

/* A superblock of version 2 and a root with a checksum, as grain writes them. Such a root is safe
 * to open, for the attribute that says whether the file is grain's. */
static bool starts_as_ours(const h5_file *file) {
    static const char START[] = "\211HDF\r\n\32\n\2\10\10";
    enum { BASE_AT = 12, EXTENSION_AT = 20, ROOT_AT = 36 };
    uint8_t superblock[ROOT_AT + 8];
    return h5_peek(file, 0, superblock, sizeof superblock) &&
           memcmp(superblock, START, strlen(START)) == 0 && h5_address(superblock + BASE_AT) == 0 &&
           h5_address(superblock + EXTENSION_AT) == UINT64_MAX &&
           h5_has_checksummed_header(file, h5_address(superblock + ROOT_AT));
}

gr_h5_object *h5_guarded_open_file(const char *path, const char *image, int64_t size) {
    h5_file *file = h5_open_bytes(path, image, size);
    if (!file) return NULL;
    if (starts_as_ours(file)) {
        gr_h5_object *root = h5_open_file(path, image, size);
        if (!root || root->is_ours) return h5_close(&file->root.is), root;
        h5_close(root);
    }
    describe_from_worker(&file->root);
    return h5_unless_failed(&file->root);
}

gr_h5_object *h5_guarded_open(gr_h5_object *parent, const char *name, gr_h5_opening how) {
    h5_object *owner = h5_of(parent),
              *o = owner->is_remote ? NULL : h5_of(h5_open(parent, name, how));
    bool is_remote = !o || o->is_remote;
    if (is_remote && o) h5_close(&o->is);
    if (is_remote && !(o = h5_adopt(owner->file, H5I_INVALID_HID))) return NULL;
    o->how = how;
    o->path_bytes = owner->path_bytes + (int64_t)strlen(name) + 1;
    if ((o->path = h5_allocate(o->path_bytes, 1))) {
        if (owner->path) memcpy(o->path, owner->path, (size_t)owner->path_bytes);
        memcpy(o->path + owner->path_bytes, name, strlen(name) + 1);
        if (is_remote) describe_from_worker(o);
    }
    return h5_unless_failed(o);
}

void h5_guarded_close(gr_h5_object *object) {
    h5_object *o = h5_of(object);
    if (o->remote && o != &o->file->root)
        h5_send(o->file->worker, &(h5_request){H5_CLOSE, o->remote}, sizeof(h5_request));
    h5_close(object);
}

gr_h5_texts h5_guarded_names(gr_h5_object *object, bool of_attributes) {
    h5_object *o = h5_of(object);
    if (!o->is_remote) return h5_names(object, of_attributes);
    return ask_for_texts(o, (h5_request){H5_NAMES, .of_attributes = of_attributes});
}

void h5_guarded_read(gr_h5_object *object, const gr_region *region, void *data) {
    h5_object *o = h5_of(object);
    if (!o->is_remote || (o->is_direct && !region)) {
        h5_read(object, region, data);
        return;
    }
    h5_request request = {H5_READ, .has_region = region != NULL};
    if (region) request.region = *region;
    request.data_bytes = h5_count(region ? region->count : object->shape) * o->element_bytes;
    ask_for_data(o, request, NULL, data);
}

void h5_guarded_read_rows(gr_h5_object *object, const int64_t *rows, int64_t count, void *data) {
    h5_object *o = h5_of(object);
    if (!o->is_remote || o->is_direct || !data) {
        h5_read_rows(object, rows, count, data);
        return;
    }
    gr_ints shape = object->shape;
    shape.at[0] = count;
    h5_request request = {H5_READ_ROWS, .bytes = count * (int64_t)sizeof *rows,
                          .data_bytes = h5_count(shape) * o->element_bytes};
    ask_for_data(o, request, rows, data);
}

gr_h5_texts h5_guarded_read_texts(gr_h5_object *object) {
    h5_object *o = h5_of(object);
    return o->is_remote ? ask_for_texts(o, (h5_request){H5_READ_TEXTS}) : h5_read_texts(object);
}

void h5_guarded_verify(gr_h5_object *object) {
    h5_object *o = h5_of(object);
    h5_reply reply;
    if (o->is_remote) ask(o, (h5_request){H5_VERIFY}, NULL, &reply);
    else h5_verify(object);
}
