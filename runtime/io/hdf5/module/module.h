/* What the HDF5 module offers: groups, datasets and attributes, with their data as plain memory.
 * docs/formats.md specifies grain's own files. */
#pragma once

#include "runtime/ops/ops.h"

typedef enum gr_h5_kind { GR_H5_UNSUPPORTED, GR_H5_GROUP, GR_H5_NUMBERS, GR_H5_TEXT } gr_h5_kind;

/* An open group, dataset or attribute. A file is its root group. The module keeps more. */
typedef struct gr_h5_object {
    gr_h5_kind kind;
    gr_ints shape;
    gr_dtype dtype;
    int64_t address;   /* in the file: the same for every link to one object */
    bool is_ours;      /* whether the file has grain's format version */
    bool checksummed;  /* whether `verify` vouches for the data */
    char tag[16];      /* in grain's files, its `grain_type` attribute */
    char problem[160]; /* why it is unsupported, which reading may be the first to show */
} gr_h5_object;

/* Strings laid end to end, which last until the next call on the same file. */
typedef struct gr_h5_texts {
    int64_t count;
    const char *bytes;
    const double *ends;
} gr_h5_texts;

typedef enum gr_h5_opening {
    GR_H5_MEMBER,
    GR_H5_MEMBER_FOR_ROWS, /* with a cache that suits `read_rows` */
    GR_H5_ATTRIBUTE
} gr_h5_opening;

/* Those that return an object give NULL on failure. The others do nothing after one. */
typedef struct gr_hdf5 {
    const char *version; /* of the library that it was built with */

    /* Every other call lies between these two. */
    void (*enter)(void);
    void (*leave)(void);

    /* Reads `path` or, if that is NULL, `image`, which must outlive the file. */
    gr_h5_object *(*open_file)(const char *path, const char *image, int64_t size);
    /* With a NULL path, the file is made in memory. Otherwise `least_bytes` must fit on the disk.
     */
    gr_h5_object *(*create_file)(const char *path, double least_bytes);
    /* Completes a new file and puts it in place, or gives its bytes as one text. */
    gr_h5_texts (*commit)(gr_h5_object *root);
    /* For a root, closes all of its file, and discards a new one that was not committed. */
    void (*close)(gr_h5_object *object);

    gr_h5_texts (*names)(gr_h5_object *object, bool of_attributes);
    gr_h5_object *(*open)(gr_h5_object *parent, const char *name, gr_h5_opening how);
    /* Whether the file is large enough to account for this many of the object's elements. */
    bool (*can_supply)(gr_h5_object *object, double count);
    /* Fills `data` with a region's elements, row-major; with all of them for NULL. */
    void (*read)(gr_h5_object *object, const gr_region *region, void *data);
    /* The same for positions along the first axis. With NULL data, it only fetches ahead. */
    void (*read_rows)(gr_h5_object *object, const int64_t *rows, int64_t count, void *data);
    /* The strings of a text object, or the whole of a uint8 one as a single string. */
    gr_h5_texts (*read_texts)(gr_h5_object *object);
    void (*verify)(gr_h5_object *object);

    gr_h5_object *(*add_group)(gr_h5_object *parent, const char *name);
    /* Of numbers or, with a `width`, of strings padded to it. */
    gr_h5_object *(*add_dataset)(gr_h5_object *parent, const char *name, gr_ints shape,
                                 gr_dtype dtype, int64_t width);
    /* Takes little-endian elements. The regions must cover the dataset in row-major order. */
    void (*write)(gr_h5_object *dataset, const gr_region *region, const void *data);
    void (*add_link)(gr_h5_object *parent, const char *name, const char *existing_path);
    void (*set_tag)(gr_h5_object *object, const char *tag);
} gr_hdf5;

/* From the runtime, for the module: runs `task` for each of `count` items on grain's threads. */
GR_FOR_MODULES void gr_h5_in_parallel(int64_t count,
                                      void (*task)(void *job, int64_t item, int part), void *job);
