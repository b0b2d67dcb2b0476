/* A plan as text, for `explain`. */
#include <stdio.h>

#include "runtime/core/error.h"
#include "runtime/plan/plan.h"

static void print_size(FILE *out, size_t bytes) {
    if (bytes < 1 << 20) fprintf(out, "%.1f KB", (double)bytes / (1 << 10));
    else fprintf(out, "%.1f MB", (double)bytes / (1 << 20));
}

static void print_step(FILE *out, const gr_step *step, int number) {
    const gr_view *result =
        &step->operands[gr_min(step->launch.n_in, gr_operand_count(step) - 1)].view;
    fprintf(out, "%4d  %-36s %s %s", number, step->fused ? step->fused : step->op->name,
            gr_shape_text(&(gr_tensor){.view = *result}), gr_dtype_name(result->dtype));
    if (!step->fused && step->launch.n_out > 1)
        fprintf(out, " and %d more", step->launch.n_out - 1);
    fputc('\n', out);
}

static void print_manner(FILE *out, const gr_plan *p) {
    if (p->device == GR_CPU) return;
    if (p->device == GR_NO_DEVICE) fputs("; launch by launch, since it mixes devices", out);
    else
        fprintf(out, "; on %s, %s", gr_device_name(p->device),
                p->graph          ? "as a CUDA graph"
                : p->uncapturable ? "launch by launch, since its capture failed"
                                  : "not yet captured");
}

char *gr_plan_text(const gr_plan *p) {
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out) return NULL;
    fprintf(out, "%d kernels (%d traced, %d pruned, %d fused away); arena ", p->steps.count,
            p->traced, p->pruned, p->traced - p->pruned - p->steps.count);
    size_t arenas = 0;
    for (int i = 0; i < GR_DEVICE_COUNT; i++) arenas += p->arena_bytes[i];
    print_size(out, arenas);
    fputs(" for ", out);
    print_size(out, p->unshared);
    fputs(" of temporaries", out);
    print_manner(out, p);
    fputc('\n', out);
    for (int i = 0; i < p->steps.count; i++) print_step(out, &p->steps.at[i], i + 1);
    fclose(out);
    return text;
}
