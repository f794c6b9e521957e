/* The stub with three faults of real drivers that only C can act out. Each strikes one GPU, and spares the others. */

#define nvmlDeviceGetHandleByIndex_v2 sound_handle
#define nvmlDeviceGetComputeRunningProcesses_v3 sound_processes
#define nvmlDeviceGetProcessUtilization sound_samples
#include "nvml_stub.c"
#undef nvmlDeviceGetHandleByIndex_v2
#undef nvmlDeviceGetComputeRunningProcesses_v3
#undef nvmlDeviceGetProcessUtilization

enum { WIDE_RECORDS, FOREIGN_PIDS, NULL_HANDLE };

/* The same symbol, but each record has one more member. */
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t gpu, u32 *count, nvmlProcessInfo_t *out) {
    nvmlReturn_t code = sound_processes(gpu, count, out);
    struct wide { nvmlProcessInfo_t process; u64 protected_memory; } *wide = (void *)out;
    if (code == NVML_SUCCESS && gpu->index == WIDE_RECORDS)
        for (u32 entry = *count; entry--;) {
            struct wide record = {out[entry], 0};
            memcpy(wide + entry, &record, sizeof record);
        }
    return code;
}

/* The samples have the pids of another namespace than the list. */
nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t gpu, nvmlProcessUtilizationSample_t *out, u32 *count, u64 since) {
    nvmlReturn_t code = sound_samples(gpu, out, count, since);
    if (code == NVML_SUCCESS && gpu->index == FOREIGN_PIDS)
        for (u32 entry = 0; entry < *count; entry++) out[entry].pid = 324 + entry;
    return code;
}

/* Any call with this handle is a segmentation fault. */
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(u32 index, nvmlDevice_t *out) {
    nvmlReturn_t code = sound_handle(index, out);
    if (index == NULL_HANDLE) *out = NULL;
    return code;
}
