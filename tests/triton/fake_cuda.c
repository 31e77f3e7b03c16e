// A CUDA driver that runs nothing. It is built against the real header, and writes down what it is asked.
#include <cuda.h>
#include <stdint.h>
#include <string.h>

enum { MOST_SHARED = 100000, MOST_LAUNCHES = 4096, MOST_PARAMETERS = 96 };

typedef struct { int64_t parameters, shared_limit, cluster_limit; } Function;
typedef struct { uint64_t grid, block, shared, stream, overlaps, cluster, count, cells[MOST_PARAMETERS]; } Launch;

static Function functions[4096];
static __thread CUcontext current;
Launch launches[MOST_LAUNCHES];
int loaded, launched, next_error, static_shared, no_clusters;

CUresult cuGetErrorString(CUresult error, const char **text) { *text = "as the test asked"; return 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { *device = ordinal; return 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { *context = (CUcontext)&loaded; return 0; }
CUresult cuCtxGetCurrent(CUcontext *context) { *context = current; return 0; }
CUresult cuCtxSetCurrent(CUcontext context) { current = context; return 0; }
CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache cache) { return cache != CU_FUNC_CACHE_PREFER_SHARED; }

// An image is one byte: how many of its parameters to write down. A real cubin gets none.
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    if (current != (CUcontext)&loaded) return CUDA_ERROR_INVALID_CONTEXT;
    char count = *(const char *)image;
    functions[loaded] = (Function){count > MOST_PARAMETERS ? 0 : count, 48 * 1024 - static_shared, 8};
    *module = (CUmodule)&functions[loaded++];
    return 0;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    *function = (CUfunction)module;
    return 0;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    *value = static_shared;
    return attribute != CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED && value == 1) {
        ((Function *)function)->cluster_limit = 16;
        return 0;
    }
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > MOST_SHARED) return 1;
    ((Function *)function)->shared_limit = value;
    return 0;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction handle, void **parameters, void **extra) {
    const Function *function = (Function *)handle;
    if (!current) return CUDA_ERROR_INVALID_CONTEXT;
    if (next_error) return __atomic_exchange_n(&next_error, 0, __ATOMIC_SEQ_CST);
    if (extra || config->sharedMemBytes > function->shared_limit) return CUDA_ERROR_INVALID_VALUE;
    if (config->gridDimY * config->gridDimZ * config->blockDimY * config->blockDimZ != 1) return 1;
    for (unsigned i = 0; i < config->numAttrs; i++)
        if (no_clusters && config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) return CUDA_ERROR_INVALID_CLUSTER_SIZE;
    Launch *launch = &launches[__atomic_fetch_add(&launched, 1, __ATOMIC_SEQ_CST) % MOST_LAUNCHES];
    launch->grid = config->gridDimX;
    launch->block = config->blockDimX;
    launch->shared = config->sharedMemBytes;
    launch->stream = (uint64_t)config->hStream;
    launch->overlaps = 0, launch->cluster = 1;
    for (const CUlaunchAttribute *asked = config->attrs; asked < config->attrs + config->numAttrs; asked++) {
        if (asked->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
            launch->overlaps = asked->value.programmaticStreamSerializationAllowed;
        else if (asked->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            launch->cluster = asked->value.clusterDim.x * (asked->value.clusterDim.y * asked->value.clusterDim.z == 1);
        else return CUDA_ERROR_INVALID_VALUE;
    }
    if (!launch->cluster || launch->cluster > function->cluster_limit || launch->grid % launch->cluster)
        return CUDA_ERROR_INVALID_CLUSTER_SIZE;
    launch->count = function->parameters;
    for (int i = 0; i < function->parameters; i++) memcpy(&launch->cells[i], parameters[i], 8);
    return 0;
}
