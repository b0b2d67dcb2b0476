/* The audio module: decoding through libsndfile. */
#include <sndfile.h>

#include "runtime/core/tensor.h"
#include "runtime/io/audio/audio.h"

/* A writer that could not go back to its header leaves a length of at least this there. */
#define UNKNOWN_DATA_BYTES 0x7fff0000U

enum { BLOCK_SAMPLES = 1 << 13, LEAST_HEADER_BYTES = 44, USUAL_SAMPLES_PER_BYTE = 16 };

static SNDFILE *open_file(const char *path, SF_INFO *info) {
    *info = (SF_INFO){0};
    SNDFILE *file = sf_open(path, SFM_READ, info);
    if (!file)
        gr_fail("it is damaged, or has an encoding that libsndfile lacks: %s", sf_strerror(NULL));
    return file;
}

/* libsndfile takes a WAV file that is cut short for a shorter recording. */
static void check_data_chunk(SNDFILE *file, int64_t file_bytes) {
    SF_CHUNK_INFO chunk = {.id = "data", .id_size = 4};
    const SF_CHUNK_ITERATOR *data = sf_get_chunk_iterator(file, &chunk);
    if (data && sf_get_chunk_size(data, &chunk) == SF_ERR_NO_ERROR &&
        chunk.datalen < UNKNOWN_DATA_BYTES && chunk.datalen > file_bytes - LEAST_HEADER_BYTES)
        gr_fail("it is cut short: it declares %u bytes of sound, but has only %lld in all",
                chunk.datalen, (long long)file_bytes);
}

/* Decodes the whole file, and keeps none of it. */
static int64_t count_frames(const char *path) {
    float block[BLOCK_SAMPLES];
    SF_INFO info;
    SNDFILE *file = open_file(path, &info);
    int64_t frames = 0, got = file != NULL;
    while (got > 0 && frames <= GR_MOST_SAMPLES / info.channels)
        frames += got = sf_readf_float(file, block, BLOCK_SAMPLES / info.channels);
    if (file && sf_error(file)) gr_fail("it is damaged: %s", sf_strerror(file));
    if (file) sf_close(file);
    return frames;
}

static gr_tensor *cut_short(int64_t got, int64_t frames) {
    return gr_fail("it is damaged or cut short: %lld of its %lld samples could be read",
                   (long long)got, (long long)frames);
}

/* A FLAC file that was written to a pipe does not give its length. One that is far smaller than its
 * length is silent or damaged, so it is counted too before any memory is taken. */
static gr_tensor *read_samples(SNDFILE *file, const char *path, const SF_INFO *info,
                               int64_t file_bytes) {
    bool is_known = info->frames != SF_COUNT_MAX;
    int64_t frames = is_known ? info->frames : count_frames(path);
    if (frames > GR_MOST_SAMPLES / info->channels)
        return gr_fail("it has over the limit of 2^31 samples");
    bool is_doubtful = is_known && frames * info->channels / USUAL_SAMPLES_PER_BYTE > file_bytes;
    int64_t got = is_doubtful ? count_frames(path) : frames;
    if (got != frames) return cut_short(got, frames);
    gr_tensor *samples = gr_empty(GR_INTS(frames, info->channels), GR_FLOAT32, GR_CPU);
    if (gr_failed() || frames == 0) return samples;
    got = sf_readf_float(file, samples->data, frames);
    return got != frames || sf_error(file) ? cut_short(got, frames) : samples;
}

static gr_tensor *read_file(const char *path, int64_t file_bytes, int *rate) {
    SF_INFO info;
    SNDFILE *file = open_file(path, &info);
    if (!file) return gr_fail("it cannot be opened");
    check_data_chunk(file, file_bytes);
    gr_tensor *samples = read_samples(file, path, &info, file_bytes);
    sf_close(file);
    *rate = info.samplerate;
    return samples;
}

GR_FOR_MODULES const gr_sndfile gr_audio_module = {read_file};
