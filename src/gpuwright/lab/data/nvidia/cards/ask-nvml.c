/* Prints each card's UUID, and its total, reserved, free and used MiB, for the simulated nvidia-smi.
 *
 * As the real nvidia-smi does, it loads NVML at run time. So a preloaded library can change the figures.
 */
#include <dlfcn.h>
#include <stdio.h>

#define CALL(name, ...) ((int (*)())dlsym(nvml, #name))(__VA_ARGS__)

int main(void) {
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW), *card;
    if (!nvml || CALL(nvmlInit_v2)) return 1;
    for (unsigned index = 0; !CALL(nvmlDeviceGetHandleByIndex_v2, index, &card); index++) {
        char uuid[96];
        unsigned long long memory[5] = {2 << 24 | sizeof memory};
        if (CALL(nvmlDeviceGetUUID, card, uuid, sizeof uuid) || CALL(nvmlDeviceGetMemoryInfo_v2, card, memory)) return 1;
        printf("%s %llu %llu %llu %llu,", uuid, memory[1] >> 20, memory[2] >> 20, memory[3] >> 20, memory[4] >> 20);
    }
    return 0;
}
