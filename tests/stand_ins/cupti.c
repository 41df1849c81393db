// A stand-in for CUPTI's callback API. STAND_IN_CUPTI sets its version, which is 13.0 by default.
// STAND_IN_REFUSAL is an error that it gives to every subscriber. With STAND_IN_ENTRIES=0 it tells only of exits.

#include <string.h>

#include "call.h"

enum { DRIVER_API = 1, RESOURCE = 3, STATE = 6, FATAL_ERROR = 1, ALREADY_SUBSCRIBED = 39, SHARES = 130300, MOST = 2 };

typedef void (*Callback)(void *, int domain, uint32_t id, const void *data);

typedef struct {
    size_t size;
    const char *name;
    char *rival;
    size_t rival_size;
    uint8_t allows_others, padding[7];
} Options;

typedef struct {
    Callback callback;
    int allows_others;
    char enabled[STATE + 1][1024];
} Subscriber;

static Subscriber subscribers[MOST];
static int tells_entries, switched_off;

static void notify(int domain, uint32_t id, const void *data) {
    for (int i = 0; i < MOST; i++) {
        Callback callback = subscribers[i].callback;
        if (callback && subscribers[i].enabled[domain][id]) callback(0, domain, id, data);
    }
}

static void on_call(uint32_t id, Call *call) {
    if (id != CONTEXT_ENDS && !call->is_exit && !tells_entries) return;
    if (id != CONTEXT_ENDS) return notify(DRIVER_API, id, call);
    notify(RESOURCE, 2, &call->context);
    // CUPTI never frees what it has taken for a context.
    static void *volatile kept;
    kept = malloc(14 << 20);
}

static int subscribe(Subscriber **handle, Callback callback, int allows_others) {
    if (setting("STAND_IN_REFUSAL", 0)) return setting("STAND_IN_REFUSAL", 0);
    for (int i = 0; i < MOST; i++)
        if (subscribers[i].callback && !(subscribers[i].allows_others && allows_others)) return ALREADY_SUBSCRIBED;
    *handle = &subscribers[subscribers[0].callback != 0];
    memset(*handle, 0, sizeof **handle);
    (*handle)->allows_others = allows_others;
    (*handle)->callback = callback;
    stand_in_tool = on_call;
    tells_entries = setting("STAND_IN_ENTRIES", 1);
    stand_in_subscribers++;
    return 0;
}

int cuptiGetVersion(uint32_t *version) { return *version = setting("STAND_IN_CUPTI", 130001), 0; }

int cuptiSubscribe(Subscriber **handle, Callback callback, void *data) { return subscribe(handle, callback, 0); }

int cuptiSubscribe_v2(Subscriber **handle, Callback callback, void *data, Options *options) {
    if (options->size != sizeof *options) return 1;
    return subscribe(handle, callback, options->allows_others && setting("STAND_IN_CUPTI", 0) >= SHARES);
}

// The handle of a subscription that has ended is invalid, so its use ends the test.
int cuptiEnableCallback(uint32_t enable, Subscriber *subscriber, int domain, uint32_t id) {
    if (!subscriber->callback) abort();
    switched_off += !enable;
    return subscriber->enabled[domain][id] = enable, 0;
}

int stand_in_switched_off(void) { return switched_off; }

int cuptiUnsubscribe(Subscriber *subscriber) {
    if (!subscriber->callback) abort();
    return stand_in_subscribers--, subscriber->callback = 0, 0;
}

static void detach(void) {
    for (int i = 0; i < MOST; i++) subscribers[i].callback = 0;
    stand_in_tool = 0;
}

int cuptiFinalize(void) {
    if (!subscribers[0].callback || !subscribers[1].callback) detach();
    return 0;
}

void stand_in_fatal_error(int code) {
    struct { int code; const char *message; } state = {code, 0};
    notify(STATE, FATAL_ERROR, &state);
    detach();
}
