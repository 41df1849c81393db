// What the stand-ins share.

#include <stdint.h>
#include <stdlib.h>

typedef uint64_t word;

// A CUpti_CallbackData.
typedef struct {
    int is_exit;
    const char *function;
    const word *parameters;
    int *status;
    const char *symbol;
    word context;
    uint32_t context_id;
    word *scratch;
    uint32_t correlation;
} Call;

// The driver calls this, if it is set, on entry to and exit from each call.
extern void (*stand_in_tool)(uint32_t id, Call *call);
extern int stand_in_subscribers;

// In place of a call's id, this says that the call's context is about to be destroyed.
enum { CONTEXT_ENDS = 1000 };

// All that the process holds on a device.
word stand_in_bytes(int device);

static inline int setting(const char *variable, int otherwise) {
    const char *value = getenv(variable);
    return value ? atoi(value) : otherwise;
}
