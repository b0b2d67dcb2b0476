/* WAV and FLAC files, which libsndfile decodes in a module that loads at first use. */
#pragma once

#include "runtime/core/error.h"

/* The most samples of a recording, in all its channels together. */
#define GR_MOST_SAMPLES (INT64_C(1) << 31)

/* What the module offers: the same as gr_read_audio, for a file of that size and either format. */
typedef struct gr_sndfile {
    gr_tensor *(*read)(const char *path, int64_t file_bytes, int *rate);
} gr_sndfile;

/* float32 samples, time x channels. Integers are scaled to the range from -1 to 1. */
gr_tensor *gr_read_audio(const char *path, int *rate);
