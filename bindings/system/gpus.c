/* Asking about a GPU and waiting for it, for Lua. */
#include "bindings/tensor/handles.h"
#include "runtime/core/device.h"
#include "runtime/core/gpu.h"
#include "runtime/core/tracing.h"

int grb_describe_gpu(const char *device, grb_gpu_info *info) {
    info->device = gr_device_named(device);
    const gr_gpu *gpu = gr_is_gpu(info->device) ? gr_gpu_enter(info->device) : NULL;
    if (!gpu) return -1;
    size_t free_bytes = 0, total_bytes = 0;
    gr_cuda_table()->memory(&free_bytes, &total_bytes);
    gr_gpu_leave(info->device);
    *info = (grb_gpu_info){info->device, gpu->name, (double)free_bytes, (double)total_bytes};
    return gr_failed() ? -1 : 0;
}

int grb_synchronize(grb_state *state, const char *device) {
    size_t mark = grb_begin(state);
    if (gr_untraced("wait for a GPU")) gr_synchronize(gr_device_named(device));
    return grb_end(state, mark, GRB_NOTHING);
}
