/* HDF5 files, for the FFI. bridge.h gives the conventions, and runtime/io/hdf5/module/module.h the
 * meanings. It is not public. Lua must not use an object after closing it or its file. */
#pragma once

#include "bindings/bridge.h"

typedef struct gr_h5_object gr_h5_object;

/* What a call gives besides tensors: the object that it opened or added, or strings. */
typedef struct grb_h5_reply {
    gr_h5_object *object;
    const char *kind, *dtype, *tag, *problem;
    int rank;
    double shape[GR_MAX_RANK], address;
    bool is_ours, checksummed;

    double count;
    const char *bytes;
    const double *ends;
} grb_h5_reply;

int grb_h5_open_file(const char *path, const char *image, double size, grb_h5_reply *reply);
int grb_h5_create_file(const char *path, double least_bytes, grb_h5_reply *reply);
int grb_h5_commit(gr_h5_object *root, grb_h5_reply *reply);
/* It leaves any pending error as it is, so a finalizer may call it. */
void grb_h5_close(gr_h5_object *object);
/* Describes an object again, since a failed read may have found it to be unsupported. */
void grb_h5_describe(gr_h5_object *object, grb_h5_reply *reply);

int grb_h5_names(gr_h5_object *object, bool of_attributes, grb_h5_reply *reply);
int grb_h5_open(gr_h5_object *parent, const char *name, bool is_attribute, bool for_rows,
                grb_h5_reply *reply);
/* `region` is NULL, or a start from 0, a count and a step for each axis, all within the shape. */
int grb_h5_read(grb_state *state, gr_h5_object *object, const double *region);
/* Rows count from 1. Unless `now`, it only has the system fetch them, and gives nothing. */
int grb_h5_read_rows(grb_state *state, gr_h5_object *object, const double *rows, int count,
                     bool now);
int grb_h5_read_into(grb_state *state, gr_h5_object *object, double id);
int grb_h5_read_texts(gr_h5_object *object, grb_h5_reply *reply);
int grb_h5_verify(gr_h5_object *object);

int grb_h5_add_group(gr_h5_object *parent, const char *name, grb_h5_reply *reply);
int grb_h5_add_tensor(grb_state *state, gr_h5_object *parent, const char *name, double id,
                      grb_h5_reply *reply);
/* `count` strings of `width` bytes each, or one as a scalar for -1. Plain bytes for a width
 * of 0. */
int grb_h5_add_texts(gr_h5_object *parent, const char *name, const char *bytes, double count,
                     double width, grb_h5_reply *reply);
int grb_h5_add_link(gr_h5_object *parent, const char *name, const char *existing_path);
int grb_h5_set_tag(gr_h5_object *object, const char *tag);
