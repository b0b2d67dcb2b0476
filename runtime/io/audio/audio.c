/* Reading a sound file. libsndfile knows dozens of formats, but only these two ever reach it. */
#include "runtime/io/audio/audio.h"

#include <string.h>

#include "runtime/core/module.h"
#include "runtime/io/stream.h"

static bool is_wav_or_flac(gr_source *file) {
    uint8_t head[12];
    if (file->size < (int64_t)sizeof head || !gr_take(file, head, sizeof head)) return false;
    if (memcmp(head, "ID3", 3) == 0) { /* a tag, whose length has 7 bits in each byte */
        file->position = 10 + (head[6] << 21 | head[7] << 14 | head[8] << 7 | head[9]);
        if (!gr_take(file, head, sizeof head)) return false;
    }
    return memcmp(head, "fLaC", 4) == 0 || (head[0] == 'R' && memcmp(head + 8, "WAVE", 4) == 0);
}

gr_tensor *gr_read_audio(const char *path, int *rate) {
    gr_source file;
    if (!gr_open_source(&file, path)) return gr_poison();
    if (!is_wav_or_flac(&file)) gr_fail("it is not a WAV or FLAC file; convert it to one");
    gr_close_source(&file);
    const gr_sndfile *module =
        gr_failed() ? NULL : gr_module("audio", "libsndfile (libsndfile1-dev)");
    return module ? module->read(path, file.size, rate) : gr_poison();
}
