/* A libcuda that lets the real cuDNN finish planning attention. cuDNN compiles a kernel for each
 * plan and loads it, so loading must seem to succeed. Nothing can be launched. */

enum { SUCCESS = 0, NO_DEVICE = 100 };

static int make_handle(void **made) {
    static char handle;
    *made = &handle;
    return SUCCESS;
}

static int read_zero(int *value) {
    *value = 0;
    return SUCCESS;
}

static int read_version(int *version) {
    *version = 13000;
    return SUCCESS;
}

static int succeed(void) { return SUCCESS; }
static int refuse(void) { return NO_DEVICE; }

/* These are all that cuDNN looks up. */
#define ANSWER(name, function)                                                                     \
    __typeof__(function) name __attribute__((alias(#function), visibility("default")))

ANSWER(cuDriverGetVersion, read_version);
ANSWER(cuLibraryGetKernel, make_handle);
ANSWER(cuLibraryLoadData, make_handle);
ANSWER(cuLibraryLoadFromFile, make_handle);
ANSWER(cuKernelGetAttribute, read_zero);
ANSWER(cuCtxGetCurrent, refuse);
ANSWER(cuCtxGetLimit, refuse);
ANSWER(cuCtxPopCurrent, refuse);
ANSWER(cuCtxPushCurrent, refuse);
ANSWER(cuDeviceGet, refuse);
ANSWER(cuDeviceGetCount, refuse);
ANSWER(cuGetErrorName, refuse);
ANSWER(cuGetErrorString, refuse);
ANSWER(cuLaunchCooperativeKernel, refuse);
ANSWER(cuLaunchKernel, refuse);
ANSWER(cuLaunchKernelEx, refuse);
ANSWER(cuLinkAddData, refuse);
ANSWER(cuLinkComplete, refuse);
ANSWER(cuLinkCreate, refuse);
ANSWER(cuLinkDestroy, refuse);
ANSWER(cuOccupancyMaxPotentialClusterSize, refuse);
ANSWER(cuStreamGetCtx, refuse);
ANSWER(cuKernelSetAttribute, succeed);
ANSWER(cuLibraryUnload, succeed);
