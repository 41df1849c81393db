// A stand-in for NVML's list of processes. With STAND_IN_NVML=0 it lists this one under another id, as
// happens in a container.

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "call.h"

enum { TOO_SMALL = 7 };

typedef struct { unsigned pid; word bytes; unsigned instances[2]; } Process;

// A card's handle is its ordinal plus one, and the last digit of its UUID is its ordinal.
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = setting("STAND_IN_DEVICES", 1), 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, word *card) { return *card = index + 1, 0; }
int nvmlDeviceGetHandleByUUID(const char *uuid, word *card) { return *card = uuid[strlen(uuid) - 1] - '0' + 1, 0; }
int nvmlDeviceGetUUID(word card, char *uuid, unsigned size) {
    return snprintf(uuid, size, "GPU-00000000-0000-0000-0000-00000000000%d", (int)card - 1), 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(word card, unsigned *count, Process *list) {
    unsigned room = *count;
    *count = 1;
    if (!room) return TOO_SMALL;
    return *list = (Process){getpid() + !setting("STAND_IN_NVML", 1), stand_in_bytes(card - 1)}, 0;
}
