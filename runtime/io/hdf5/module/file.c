/* Opening, creating and closing files, on disk or in memory, and the objects that they own. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/io/hdf5/module/hdf5_file.h"

enum { IMAGE_STEP = 1 << 16, END_ADDRESS_AT = 28 };

static h5_file *open_files;

/* ---- Objects ---- */

h5_object *h5_adopt(h5_file *file, hid_t id) {
    h5_object *o = h5_allocate(1, sizeof *o), *root = &file->root;
    if (!o) return h5_release(id), NULL;
    *o = (h5_object){{.is_ours = root->is.is_ours}, file, root->next, root, id};
    return root->next = root->next->previous = o;
}

static void release_identifiers(h5_object *o) {
    h5_release(o->type);
    h5_release(o->space);
    h5_release(o->id);
    o->type = o->space = o->id = H5I_INVALID_HID;
}

static void free_object(h5_object *o) {
    release_identifiers(o);
    o->previous->next = o->next;
    o->next->previous = o->previous;
    free(o->checksums);
    free(o->verified);
    free(o->path);
    free(o);
}

gr_h5_object *h5_unless_failed(h5_object *o) {
    if (o && !gr_failed()) return &o->is;
    if (o) h5_close(&o->is);
    return NULL;
}

/* ---- Texts ---- */

static bool grow(void *array, size_t *capacity, size_t needed) {
    void **items = array, *larger = needed > *capacity ? realloc(*items, 2 * needed) : NULL;
    if (larger) *items = larger, *capacity = 2 * needed;
    return GR_REQUIRE(needed <= *capacity, "out of memory");
}

bool h5_reserve_texts(h5_file *file, size_t count, size_t bytes) {
    return grow(&file->text, &file->text_capacity, bytes + 1) &&
           grow(&file->ends, &file->ends_capacity, count * sizeof(double));
}

void h5_add_text(h5_file *file, const char *text, size_t length) {
    size_t count = (size_t)file->text_count, used = count ? (size_t)file->ends[count - 1] : 0;
    h5_expect_work((double)length + GR_WORK_PER_TEXT);
    if (!h5_reserve_texts(file, count + 1, used + length)) return;
    memcpy(file->text + used, text, length);
    file->ends[file->text_count++] = (double)(used + length);
}

gr_h5_texts h5_texts(const h5_file *file) {
    return (gr_h5_texts){gr_failed() ? 0 : file->text_count, file->text, file->ends};
}

/* ---- Files in memory. These have HDF5 use `image` itself, rather than copies of it. ---- */

static void *lend_image(size_t size, H5FD_file_image_op_t why, void *file) {
    (void)size, (void)why;
    return ((h5_file *)file)->image;
}

static void *skip_copy(void *to, const void *from, size_t size, H5FD_file_image_op_t why,
                       void *file) {
    (void)from, (void)size, (void)why, (void)file;
    return to;
}

static void *resize_image(void *image, size_t size, H5FD_file_image_op_t why, void *owner) {
    (void)why;
    h5_file *file = owner;
    void *resized = file->is_new ? realloc(image, size) : NULL;
    if (resized) file->image = resized;
    return resized;
}

static herr_t keep_image(void *image, H5FD_file_image_op_t why, void *file) {
    (void)image, (void)why, (void)file;
    return 0;
}

static void *share_file(void *file) { return file; }
static herr_t keep_file(void *file) { return (void)file, 0; }

/* HDF5 tells such files apart by name, and wants a name that is not on disk. */
static const char *in_memory(h5_file *file, hid_t access) {
    static char name[48];
    static unsigned long long images;
    H5FD_file_image_callbacks_t callbacks = {lend_image, skip_copy, resize_image, keep_image,
                                             share_file, keep_file, file};
    h5_check(H5Pset_fapl_core(access, IMAGE_STEP, false));
    h5_check(H5Pset_file_image_callbacks(access, &callbacks));
    if (file->image) h5_check(H5Pset_file_image(access, file->image, (size_t)file->size));
    snprintf(name, sizeof name, "/dev/null/%llu", images++);
    return name;
}

/* ---- Files ---- */

void h5_dismiss_worker(h5_file *file) {
    if (file->worker < 0) return;
    close(file->worker);
    file->worker = -1;
    file->root.remote = NULL;
    for (h5_object *o = file->root.next; o != &file->root; o = o->next) o->remote = NULL;
}

void h5_disown_workers(void) {
    for (h5_file *file = open_files; file; file = file->next) h5_dismiss_worker(file);
}

/* Closes all that HDF5 holds of a file. Its objects remain, to be closed by their owners. */
static void shut(h5_file *file) {
    for (h5_object *o = file->root.next; o != &file->root; o = o->next) release_identifiers(o);
    release_identifiers(&file->root);
    h5_release(file->id);
    h5_dismiss_worker(file);
    if (file->owns_descriptor) close(file->descriptor);
    file->id = H5I_INVALID_HID;
    file->owns_descriptor = false;
    file->is_shut = true;
}

static bool has_changed(const h5_file *file) {
    struct stat now;
    return file->descriptor >= 0 && !file->is_new &&
           (fstat(file->descriptor, &now) != 0 || now.st_size != file->status.st_size ||
            now.st_mtim.tv_sec != file->status.st_mtim.tv_sec ||
            now.st_mtim.tv_nsec != file->status.st_mtim.tv_nsec);
}

bool h5_is_intact(const h5_file *file) {
    return !gr_failed() && GR_REQUIRE(!file->is_shut && !has_changed(file),
                                      "the file has been overwritten since it was opened");
}

static h5_file *new_file(bool is_new) {
    h5_file *file = h5_allocate(1, sizeof *file);
    if (!file) return NULL;
    file->root = (h5_object){{GR_H5_GROUP}, file, &file->root, &file->root};
    file->descriptor = file->worker = -1;
    file->is_new = is_new;
    file->next = open_files;
    return open_files = file;
}

/* Without locks, which some file systems lack and an atomic rename makes needless. */
static hid_t file_access(void) {
    hid_t access = h5_check(H5Pcreate(H5P_FILE_ACCESS));
    H5Pset_fapl_sec2(access);
#if H5_VERSION_GE(1, 12, 1) || (H5_VERSION_GE(1, 10, 7) && H5_VERS_MINOR == 10)
    H5Pset_file_locking(access, false, true);
#endif
    return access;
}

static void open_root(h5_file *file, bool is_on_disk) {
    void *handle;
    if (gr_failed()) return;
    file->root.id = h5_check(H5Gopen2(file->id, "/", H5P_DEFAULT));
    if (!is_on_disk || h5_check(H5Fget_vfd_handle(file->id, H5P_DEFAULT, &handle)) < 0) return;
    file->descriptor = *(int *)handle;
    if (GR_REQUIRE(fstat(file->descriptor, &file->status) == 0, "%s", strerror(errno)))
        file->size = file->status.st_size;
}

h5_file *h5_open_bytes(const char *path, const char *image, int64_t size) {
    h5_file *file = new_file(false);
    if (!file) return NULL;
    file->image = (char *)image;
    file->size = size;
    if (!path) return file;
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not block */
    file->owns_descriptor = file->descriptor >= 0;
    if (!file->owns_descriptor || fstat(file->descriptor, &file->status) != 0)
        gr_fail("%s", strerror(errno));
    else if (!S_ISREG(file->status.st_mode)) gr_fail("it is not a regular file");
    file->size = file->status.st_size;
    return h5_unless_failed(&file->root) ? file : NULL;
}

gr_h5_object *h5_open_file(const char *path, const char *image, int64_t size) {
    /* HDF5 would take an overwritten file for the one that it has open, and trust its cache. */
    for (h5_file *other = open_files; other; other = other->next)
        if (other->id > 0 && has_changed(other)) shut(other);
    h5_file *file = new_file(false);
    if (!file) return NULL;
    file->image = (char *)image;
    file->size = size;
    hid_t access = file_access();
    file->id = h5_check(H5Fopen(path ? path : in_memory(file, access), H5F_ACC_RDONLY, access));
    h5_release(access);
    open_root(file, path);
    gr_error_context("not an HDF5 file, or a damaged one");
    if (!gr_failed()) h5_describe_root(&file->root);
    return h5_unless_failed(&file->root);
}

gr_h5_object *h5_create_file(const char *path, double least_bytes) {
    h5_file *file = new_file(true);
    if (!file) return NULL;
    file->has_draft = path && gr_replace_begin(&file->replacement, path) &&
                      gr_replace_check_space(&file->replacement, least_bytes);
    hid_t access = file_access(), creation = h5_without_times(H5P_FILE_CREATE);
    /* The oldest format in which all of the structure has checksums. */
    H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18);
    H5Pset_sieve_buf_size(access, 0); /* a write must fail at once, not when its dataset closes */
    if (!gr_failed())
        file->id = h5_check(H5Fcreate(path ? file->replacement.draft : in_memory(file, access),
                                      H5F_ACC_TRUNC, creation, access));
    h5_release(creation);
    h5_release(access);
    open_root(file, path);
    if (!gr_failed()) h5_write_version(&file->root);
    return h5_unless_failed(&file->root);
}

gr_h5_texts h5_commit(gr_h5_object *root) {
    h5_file *file = h5_of(root)->file;
    shut(file);
    /* The image grew in steps. Where the file ends is a little-endian number in its superblock. */
    if (file->image && !gr_failed())
        file->image_end = (double)h5_address((uint8_t *)file->image + END_ADDRESS_AT);
    if (file->has_draft) gr_replace_end(&file->replacement);
    file->has_draft = false;
    return (gr_h5_texts){file->image && !gr_failed(), file->image, &file->image_end};
}

/* HDF5 would take the finished file for the draft that it has open. Closing a draft writes to it,
 * so a file in memory first takes its place. */
void h5_disown_drafts(void) {
    for (h5_file *file = open_files; file; file = file->next) {
        if (!file->has_draft) continue;
        file->has_draft = false;
        close(file->replacement.lock.file);
        int sink = memfd_create("draft", MFD_CLOEXEC);
        if (sink < 0) continue;
        H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
        if (dup2(sink, file->descriptor) >= 0) shut(file);
        close(sink);
        gr_clear_error();
    }
}

void h5_close(gr_h5_object *object) {
    h5_object *o = h5_of(object);
    h5_file *file = o->file, **link = &open_files;
    if (o != &file->root) {
        free_object(o);
        return;
    }
    for (h5_object *member = o->next, *next; member != o; member = next) {
        next = member->next;
        free_object(member);
    }
    shut(file);
    if (file->has_draft) gr_replace_cancel(&file->replacement);
    while (*link != file) link = &(*link)->next;
    *link = file->next;
    if (file->is_new) free(file->image);
    free(file->text);
    free(file->ends);
    free(file);
}
