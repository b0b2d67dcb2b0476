/* Devices, and the back end behind each. */
#pragma once

#include "kernels/common/kernel.h"

/* Tensors on GR_META have shapes and dtypes but no data, so ops on them only infer. */
#define GR_META ((gr_device)(GR_LAST_CUDA + 1))
#define GR_DEVICE_COUNT (GR_META + 1)

/* NULL for GR_META, which holds no data and runs nothing; and for a GPU without the module. */
const gr_backend *gr_backend_of(gr_device device);
/* Fails and returns GR_NO_DEVICE for a name that is unknown or unavailable. */
gr_device gr_device_named(const char *name);

/* Fails with the message for what a kernel found wrong with its data (fault.c). */
void gr_report_fault(const gr_fault *fault);
