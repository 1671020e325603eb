/* Reports the share as the card's size, so that frameworks size themselves to it. */
#include "account.h"
#include "contexts.h"
#include "driver.h"
#include "grant.h"
#include "pools.h"

/* Return what is free: the rest of the share, unless the card itself has less. */
static uint64_t free_of(uint64_t used, uint64_t free_on_card) {
    uint64_t rest = used < grant()->share ? grant()->share - used : 0;
    return rest < free_on_card ? rest : free_on_card;
}

int cuMemGetInfo_v2(size_t *free, size_t *total) {
    struct place place;
    if (!reserve_in_context(&place, 0)) return OUT_OF_MEMORY;
    int result = DRIVER(cuMemGetInfo_v2, free, total);
    if (result != SUCCESS || place.card < 0) return result;
    pools_settle();
    if (free) *free = free_of(account_used(place.card), *free);
    if (total) *total = grant()->share;
    return result;
}

int cuDeviceTotalMem_v2(size_t *total, int device) {
    int result = DRIVER(cuDeviceTotalMem_v2, total, device);
    if (result == SUCCESS && card_of_device(device) >= 0) *total = grant()->share;
    return result;
}

/* Rewrite NVML's figures, and return whether the card is one of ours. */
static bool as_share(void *device, uint64_t *total, uint64_t *free, uint64_t *used) {
    char uuid[96];
    int card = DRIVER(nvmlDeviceGetUUID, device, uuid, sizeof uuid) == SUCCESS ? card_of_uuid(uuid) : NO_CARD;
    if (card < 0) return false;
    uint64_t charged = account_used(card);
    *total = grant()->share;
    *used = charged < *total ? charged : *total;
    *free = free_of(charged, *free);
    return true;
}

int nvmlDeviceGetMemoryInfo(void *device, struct nvml_memory *memory) {
    int result = DRIVER(nvmlDeviceGetMemoryInfo, device, memory);
    if (result == SUCCESS) as_share(device, &memory->total, &memory->free, &memory->used);
    return result;
}

int nvmlDeviceGetMemoryInfo_v2(void *device, struct nvml_memory_v2 *memory) {
    int result = DRIVER(nvmlDeviceGetMemoryInfo_v2, device, memory);
    if (result == SUCCESS && as_share(device, &memory->total, &memory->free, &memory->used)) memory->reserved = 0;
    return result;
}
