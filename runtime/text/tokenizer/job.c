/* One call's working memory, and its limits.
 *
 * A tokenizer's files are untrusted. Their patterns could take quadratic time, and their
 * replacements could grow a text exponentially. So a call's time and output are both held in
 * proportion to its text, at many times what any real tokenizer needs. */
#include <time.h>

#include "runtime/text/tokenizer/internal.h"

enum { MOST_GROWTH = 128, SPARE_BYTES = 1 << 16, BYTES_PER_SECOND = 200000, SPARE_SECONDS = 2 };

static int64_t seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec;
}

void begin_job(job *work, const gr_tokenizer *self, gr_encode_request request) {
    *work = (job){.tokenizer = self,
                  .request = request,
                  .bytes_left = MOST_GROWTH * request.length + SPARE_BYTES,
                  .wall_second = seconds_on(CLOCK_MONOTONIC_COARSE),
                  .first_cpu_second = -1};
}

static void free_rewritten(rewritten *texts, int count) {
    for (int i = 0; i < count; i++) array_free(&texts[i].bytes), array_free(&texts[i].origins);
}

void end_job(job *work) {
    free_rewritten(work->normalized, 2);
    free_rewritten(work->pre_tokenized, work->tokenizer->step_count[GR_PRE_TOKENIZER]);
    array_free(&work->tokens);
    array_free(&work->scratch[0]);
    array_free(&work->scratch[1]);
    pcre2_match_data_free(work->match);
    pcre2_match_context_free(work->limits);
}

/* The limit is on processor time, so a busy machine cannot trip it. That clock takes a system call,
 * and is read only when the cheap one has reached a new second. */
bool keep_going(job *work) {
    if (gr_failed()) return false;
    if (gr_take_interrupt()) return gr_fail("interrupted"), false;
    int64_t wall_second = seconds_on(CLOCK_MONOTONIC_COARSE);
    if (wall_second == work->wall_second) return true;
    work->wall_second = wall_second;
    int64_t cpu_second = seconds_on(CLOCK_THREAD_CPUTIME_ID);
    if (work->first_cpu_second < 0) work->first_cpu_second = cpu_second;
    int64_t allowed = SPARE_SECONDS + (int64_t)(work->request.length / BYTES_PER_SECOND);
    return GR_REQUIRE(cpu_second - work->first_cpu_second < allowed,
                      "this tokenizer's rules take far too long on a text of %zu bytes",
                      work->request.length);
}

bool spend(job *work, size_t bytes) {
    if (bytes <= work->bytes_left) return work->bytes_left -= bytes, true;
    return gr_fail("this tokenizer's rules make the text over %d times as long", MOST_GROWTH),
           false;
}
