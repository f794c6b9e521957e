/* The stub, with GPUs that real processes use. They act through the files of one folder: see tests/support/gpu_job.py. */

#define nvmlDeviceGetHandleByIndex_v2 plain_handle
#define nvmlDeviceGetMemoryInfo_v2 plain_memory
#define nvmlDeviceGetUtilizationRates plain_utilization
#define nvmlDeviceGetPowerUsage plain_power
#define nvmlDeviceGetFieldValues plain_fields
#define nvmlDeviceGetComputeRunningProcesses_v3 plain_processes
#define nvmlEventSetWait_v2 plain_wait
#include "nvml_stub.c"
#undef nvmlDeviceGetHandleByIndex_v2
#undef nvmlDeviceGetMemoryInfo_v2
#undef nvmlDeviceGetUtilizationRates
#undef nvmlDeviceGetPowerUsage
#undef nvmlDeviceGetFieldValues
#undef nvmlDeviceGetComputeRunningProcesses_v3
#undef nvmlEventSetWait_v2
#include <glob.h>

enum { MOST_USERS = 16, PATH_BYTES = 512 };
struct user { u32 pid; u64 bytes, peak_bytes, opened_at; };
static struct { int count; struct user users[MOST_USERS]; } last_lists[MAX_GPUS];

#define PATH(format, ...) \
    char path[PATH_BYTES]; \
    snprintf(path, sizeof path, "%s/" format, getenv("NVML_STUB_JOB_FOLDER"), ##__VA_ARGS__)

static void touch(const char *path) { close(open(path, O_WRONLY | O_CREAT, 0666)); }

/* A process has the GPU open while it holds the lock on its file. Returns -1 without a file. */
static int read_user(const char *path, struct user *user) {
    FILE *file = fopen(path, "r");
    if (!file) return -1;
    int is_whole = fscanf(file, "%u %llu %llu %llu", &user->pid, &user->bytes, &user->peak_bytes, &user->opened_at) == 4;
    int is_open = flock(fileno(file), LOCK_SH | LOCK_NB) != 0;
    fclose(file);
    return is_whole ? is_open : -1;
}

static int users_of(nvmlDevice_t gpu, struct user *users) {
    PATH("process-%u-*", gpu->index);
    glob_t found;
    int count = 0;
    if (glob(path, 0, NULL, &found) != 0) return 0;
    for (size_t each = 0; each < found.gl_pathc && count < MOST_USERS; each++)
        count += read_user(found.gl_pathv[each], users + count) == 1;
    globfree(&found);
    return count;
}

static int is_used(nvmlDevice_t gpu) { return users_of(gpu, (struct user[MOST_USERS]){{0}}); }

/* Each read begins here. By then, the reader has dealt with the last list, and its processes may go on. */
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(u32 index, nvmlDevice_t *out) {
    while (last_lists[index].count) {
        struct user *user = &last_lists[index].users[--last_lists[index].count];
        PATH("seen-%u-%u-%llu", index, user->pid, user->bytes);
        touch(path);
    }
    PATH("lost-%u", index);
    return is_flagged(path) ? answer(NVML_ERROR_GPU_IS_LOST) : plain_handle(index, out);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t gpu, nvmlMemory_v2_t *out) {
    struct user users[MOST_USERS];
    u64 total = 81920 * MIB, used = 4 * MIB;
    for (int each = users_of(gpu, users); each--;) used += users[each].bytes;
    *out = (nvmlMemory_v2_t){nvmlMemory_v2, total, 0, total - used, used};
    return DONE;
}

GET(UtilizationRates, nvmlUtilization_t, (is_used(gpu) ? (nvmlUtilization_t){80, 40} : (nvmlUtilization_t){0, 0}))
GET(PowerUsage, u32, is_used(gpu) ? 300000 : 0)

/* The energy counter moves only when a process says so: by one joule for each byte of a file. */
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t gpu, int count, nvmlFieldValue_t *fields) {
    nvmlReturn_t code = plain_fields(gpu, count, fields);
    PATH("joules-%u", gpu->index);
    int file = open(path, O_RDONLY | O_CREAT, 0666);
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++)
        if (field->fieldId == NVML_FI_DEV_TOTAL_ENERGY_CONSUMPTION) field->value.ullVal += 1000 * lseek(file, 0, SEEK_END);
    close(file);
    return code;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t gpu, u32 *count, nvmlProcessInfo_t *out) {
    struct user *users = last_lists[gpu->index].users;
    *count = last_lists[gpu->index].count = users_of(gpu, users);
    for (u32 each = 0; each < *count; each++)
        out[each] = (nvmlProcessInfo_t){users[each].pid, users[each].bytes, UINT32_MAX, UINT32_MAX};
    return DONE;
}

static int is_accounting(void) {
    PATH("accounting");
    return is_flagged(path);
}

nvmlReturn_t nvmlDeviceGetAccountingStats(nvmlDevice_t gpu, u32 pid, nvmlAccountingStats_t *out) {
    struct user user;
    PATH("process-%u-%u", gpu->index, pid);
    if (!is_accounting()) return answer(NVML_ERROR_NOT_SUPPORTED);
    if (read_user(path, &user) < 0) return answer(NVML_ERROR_NOT_FOUND);
    *out = (nvmlAccountingStats_t){.maxMemoryUsage = user.peak_bytes, .startTime = user.opened_at};
    return DONE;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t events, nvmlEventData_t *out, u32 timeout_milliseconds) {
    PATH("xid");
    for (u32 waited = 0;; waited += POLL_MICROSECONDS / 1000) {
        u32 index, code;
        FILE *file = fopen(path, "r");
        int has_xid = file && fscanf(file, "%u %u\n", &index, &code) == 2;
        if (file) fclose(file);
        if (has_xid) {
            unlink(path);
            *out = (nvmlEventData_t){devices[index], nvmlEventTypeXidCriticalError, code};
            return NVML_SUCCESS;
        }
        if (waited >= timeout_milliseconds) return NVML_ERROR_TIMEOUT;
        sleep_microseconds(POLL_MICROSECONDS);
    }
}
