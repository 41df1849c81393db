// A stand-in for the CUDA driver. It hands out addresses with no memory behind them, reuses a freed one
// at once, and ends the process if it is called from inside a callback.
//
// STAND_IN_DEVICES is the number of devices, STAND_IN_POOLS=0 takes their pools away, and
// STAND_IN_DRIVER is the version. With STAND_IN_LOCKS=1, a callback keeps other threads out of the driver.

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "call.h"

enum { INVALID = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NOT_SUPPORTED = 801 };
enum { HAS_POOLS = 115 };
enum { HOST = -1, MOST_BLOCKS = 10000, MOST_DEVICES = 4, NO_STREAM = 3, FIRST_POOL = 0x100, FIRST_STREAM = 0x200 };
static const word DEVICE_SIZE = 1ull << 36, FIRST_ADDRESS = 1ull << 48, CONTEXT_SIZE = 512 << 20;

typedef struct { word extent[3]; unsigned format, channels, flags; } Array;
typedef struct { word slot, size, used; } Page;
typedef struct { word address, size, context; int device, is_pooled, is_in_array; unsigned levels; Array array; Page *page; } Block;
typedef struct { word used, high, reserved, keeps; Page pages[MOST_BLOCKS]; } Pool;

void (*stand_in_tool)(uint32_t, Call *);
int stand_in_subscribers;

static pthread_mutex_t state = PTHREAD_MUTEX_INITIALIZER;
static Block blocks[MOST_BLOCKS];
static Pool pools[MOST_DEVICES];
static int is_started, locks_in_callbacks, is_active[MOST_DEVICES];
static word captured_stream, captured_graph;

// A primary context is its device's ordinal plus one. The handle of any other context, and of a stream, also
// gives its device.
static __thread word contexts[8];
static __thread int depth, is_in_callback;

// A test may have this called in each of its thread's calls, when the work is done and CUPTI has yet to hear of it.
static __thread void (*before_exit)(void);
void stand_in_before_exit(void (*hook)(void)) { before_exit = hook; }

static void tell(uint32_t id, Call *call) {
    if (is_in_callback) {
        fprintf(stderr, "the driver was called inside a callback: %s\n", call->function);
        abort();
    }
    void (*tool)(uint32_t, Call *) = __atomic_load_n(&stand_in_tool, __ATOMIC_SEQ_CST);
    if (!tool || !id) return;
    if (locks_in_callbacks) pthread_mutex_lock(&state);
    is_in_callback = 1;
    tool(id, call);
    is_in_callback = 0;
    if (locks_in_callbacks) pthread_mutex_unlock(&state);
}

// The body of a function with that callback id and those parameters. `result` is its status.
#define CALL(id, result, ...) {                                                                        \
    word parameters[] = {__VA_ARGS__}, scratch = 0, context_ = contexts[depth];                        \
    int status = 0;                                                                                    \
    Call call = {0, __func__, parameters, &status, 0, context_, context_, &scratch};                   \
    tell(id, &call);                                                                                   \
    pthread_mutex_lock(&state);                                                                        \
    status = (result);                                                                                 \
    pthread_mutex_unlock(&state);                                                                      \
    if (before_exit) before_exit();                                                                    \
    call.is_exit = 1;                                                                                  \
    tell(id, &call);                                                                                   \
    return status;                                                                                     \
}
#define QUERY(result) CALL(0, result, 0)
#define SET(pointer, value) (*(pointer) = (value), 0)

static int current(void) { return (contexts[depth] - 1) % MOST_DEVICES; }
static int device_of(word stream) { return stream >= FIRST_STREAM ? (stream - FIRST_STREAM) % MOST_DEVICES : current(); }

static Block *find(word address) {
    for (int i = 0; address && i < MOST_BLOCKS; i++)
        if (blocks[i].address == address) return &blocks[i];
    return 0;
}

// A pool that keeps its memory fragments: a page serves one size of block until it is empty again.
static Page *page_for(Pool *pool, word size) {
    const word LEAST = 32 << 20;
    Page *page = pool->pages;
    while (page->size && (page->used ? page->slot != size || page->used + size > page->size : page->size < size)) page++;
    if (!page->size) pool->reserved += page->size = size > LEAST ? size : LEAST;
    page->slot = size;
    page->used += size;
    return page;
}

// `at` is the block's address, or 0 to choose one.
static int take(word *address, word at, word size, int device, int is_pooled) {
    if (size > DEVICE_SIZE) return OUT_OF_MEMORY;
    int i = 0;
    while (blocks[i].address) if (++i == MOST_BLOCKS) abort();
    blocks[i] = (Block){at ? at : FIRST_ADDRESS + i * DEVICE_SIZE, size, contexts[depth], device, is_pooled};
    if (is_pooled) {
        Pool *pool = &pools[device];
        pool->used += size;
        if (pool->used > pool->high) pool->high = pool->used;
        if (pool->keeps) blocks[i].page = page_for(pool, size);
        if (pool->used > pool->reserved) pool->reserved = pool->used;
    }
    return address ? SET(address, blocks[i].address) : 0;
}

static int give(word address) {
    Block *block = find(address);
    if (!block) return address ? INVALID : 0;
    if (block->is_pooled) pools[block->device].used -= block->size;
    if (block->page) block->page->used -= block->size;
    return SET(&block->address, 0);
}

static word bytes_on(int device) {
    word bytes = CONTEXT_SIZE + pools[device].reserved;
    for (Block *block = blocks; block < blocks + MOST_BLOCKS; block++)
        if (block->address && block->device == device && !block->is_pooled) bytes += block->size;
    return bytes;
}

word stand_in_bytes(int device) {
    pthread_mutex_lock(&state);
    word bytes = bytes_on(device);
    pthread_mutex_unlock(&state);
    return bytes;
}

// Devices, contexts and streams

static void load_tool(void) {
    const char *path = getenv("CUDA_INJECTION64_PATH");
    void *tool = path ? dlopen(path, RTLD_NOW) : 0;
    if (tool) ((int (*)(void))dlsym(tool, "InitializeInjection"))();
}
static int start(void) QUERY((locks_in_callbacks = setting("STAND_IN_LOCKS", 0), SET(&is_started, 1)))

int cuInit(unsigned flags) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    return pthread_once(&once, load_tool), start();
}
int cuLaunchKernel(word function) CALL(307, 0, function)
int cuDriverGetVersion(int *version) QUERY(SET(version, setting("STAND_IN_DRIVER", 13000)))
int cuDeviceGet(int *device, int ordinal) QUERY(SET(device, ordinal))
int cuDeviceGetAttribute(int *value, int attribute, int device) QUERY(SET(value, attribute == HAS_POOLS && setting("STAND_IN_POOLS", 1)))
int cuDevicePrimaryCtxRelease_v2(int device) QUERY(0)
int cuCtxGetCurrent(word *context) QUERY(SET(context, contexts[depth]))
int cuDeviceGetCount(int *count) CALL(4, is_started ? SET(count, setting("STAND_IN_DEVICES", 1)) : NOT_INITIALIZED, (word)count)
int cuDevicePrimaryCtxRetain(word *context, int device) QUERY((is_active[device] = 1, SET(context, device + 1)))
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) QUERY(SET(active, is_active[device]))
int cuCtxSetCurrent(word context) QUERY(SET(&contexts[depth], context))
int cuCtxPushCurrent_v2(word context) QUERY(SET(&contexts[++depth], context))
int cuCtxPopCurrent_v2(word *context) QUERY(SET(context, contexts[depth--]))
int cuCtxGetDevice(int *device) QUERY(contexts[depth] ? SET(device, current()) : INVALID)
int cuCtxSynchronize(void) QUERY(pools[current()].keeps ? 0 : SET(&pools[current()].reserved, pools[current()].used))
int cuMemGetInfo_v2(word *free, word *total) QUERY((*total = DEVICE_SIZE, SET(free, DEVICE_SIZE + CONTEXT_SIZE - bytes_on(current()))))
int cuDeviceGetUuid(char *uuid, int device) QUERY((memset(uuid, 0, 16), SET(&uuid[15], device)))
int cuStreamGetCtx(word stream, word *context) QUERY(SET(context, device_of(stream) + 1))

// Objects. Each is a block whose size no call tells.

static int take_object(word *handle, word size, int device, word offset) {
    take(handle, 0, size, device, 0);
    return SET(handle, find(*handle)->address += device + offset);
}
static int give_context(word context) {
    for (Block *block = blocks; block < blocks + MOST_BLOCKS; block++)
        if (block->context == context && !block->is_pooled) block->address = 0;
    depth -= contexts[depth] == context;
    return give(context);
}
static int take_context(word *context, int device) {
    take_object(context, CONTEXT_SIZE, device, 1);
    find(*context)->context = 0;
    return SET(&contexts[++depth], *context);
}

int cuCtxCreate_v2(word *context, unsigned flags, int device) CALL(235, take_context(context, device), (word)context, (word)device << 32 | flags)
int cuCtxDestroy_v2(word context) {
    tell(CONTEXT_ENDS, &(Call){.function = __func__, .context = context});
    CALL(322, give_context(context), context)
}
int cuStreamCreate(word *stream, unsigned flags) CALL(124, take_object(stream, 512 << 10, current(), 0), (word)stream, flags)
int cuStreamDestroy_v2(word stream) CALL(326, give(stream), stream)
int cuEventCreate(word *event, unsigned flags) CALL(118, take_object(event, 0, current(), 0), (word)event, flags)
int cuEventDestroy_v2(word event) CALL(325, give(event), event)
int cuModuleLoadData(word *module, void *image) CALL(19, take_object(module, 64 << 10, current(), 0), (word)module, (word)image)
int cuModuleUnload(word module) CALL(22, give(module), module)
int cuTexObjectCreate(word *texture, void *resource, void *options, void *view) CALL(339, take_object(texture, 0, current(), 0), (word)texture)
int cuTexObjectDestroy(word texture) CALL(340, give(texture), texture)

// Plain, registered, pooled and imported memory

int cuMemAlloc_v2(word *block, word size) CALL(243, take(block, 0, size, current(), 0), (word)block, size)
int cuMemFree_v2(word block) CALL(245, give(block), block)
int cuMemHostRegister_v2(word block, word size, unsigned flags) CALL(379, take(0, block, size, HOST, 0), block, size, flags)
int cuMemHostUnregister(word block) CALL(302, give(block), block)
int cuMemAllocAsync(word *block, word size, word stream) CALL(598, take(block, 0, size, device_of(stream), 1), (word)block, size, stream)
int cuMemAllocFromPoolAsync(word *block, word size, word pool, word stream) CALL(611, take(block, 0, size, pool - FIRST_POOL, 1), (word)block, size, pool, stream)
int cuMemFreeAsync(word block, word stream) CALL(600, stream == NO_STREAM ? INVALID : give(block), block, stream)
int cuMemPoolCreate(word *pool, int *properties) CALL(607, SET(pool, FIRST_POOL + properties[3]), (word)pool, (word)properties)
int cuDeviceGetMemPool(word *pool, int device) QUERY(setting("STAND_IN_POOLS", 1) ? SET(pool, FIRST_POOL + device) : NOT_SUPPORTED)
int cuMemPoolSetAttribute(word handle, int attribute, word *value) {
    Pool *pool = &pools[handle - FIRST_POOL];
    QUERY(attribute == 4 ? SET(&pool->keeps, *value) : SET(&pool->high, pool->used))
}
int cuMemPoolGetAttribute(word handle, int attribute, word *value) {
    Pool *pool = &pools[handle - FIRST_POOL];
    QUERY(SET(value, attribute == 5 ? pool->reserved : attribute == 7 ? pool->used : pool->high))
}

// The first word of what was exported is taken for the size.
int cuMemPoolImportPointer(word *block, word pool, word *exported) CALL(616, take(block, 0, *exported, current(), 0), (word)block, pool, (word)exported)
int cuExternalMemoryGetMappedBuffer(word *block, word memory, word *range) CALL(486, take(block, 0, range[1], current(), 0), (word)block, memory, (word)range)

static int describe(unsigned count, int *attributes, void **values, Block *block) {
    for (unsigned i = 0; block && i < count; i++) {
        if (attributes[i] == 2) *(int *)values[i] = block->device == HOST ? 1 : 2;
        if (attributes[i] == 9) *(int *)values[i] = block->device;
        if (attributes[i] == 12) *(word *)values[i] = block->size;
    }
    return 0;
}
int cuPointerGetAttributes(unsigned count, int *attributes, void **values, word at) QUERY(describe(count, attributes, values, find(at)))

// Virtual memory, all of it on the first device

int cuMemAddressReserve(word *address, word size, word alignment, word hint, word flags) {
    static word next = 1ull << 40;
    QUERY(SET(address, (next += size) - size))
}
int cuMemCreate(word *handle, word size, void *properties, word flags) CALL(549, take(handle, 0, size, 0, 0), (word)handle, size, (word)properties, flags)
// A mapping keeps a released handle in use. An array does not, so the handle of a block that one has mapped is reused.
static int release(word handle) { return find(handle) && find(handle)->is_in_array ? give(handle) : 0; }
int cuMemRelease(word handle) CALL(550, release(handle), handle)
int cuMemMapArrayAsync(word *info, unsigned count, word stream) CALL(584, SET(&find(info[8])->is_in_array, 1), (word)info, count, stream)
int cuMemMap(word at, word size, word offset, word handle, word flags) CALL(551, take(0, at, size, 0, 0), at, size, offset, handle, flags)
int cuMemUnmap(word at, word size) CALL(552, give(at), at, size)

// Arrays. A mipmap level is its array's handle plus its number.

static int take_array(word *handle, Array *array, unsigned levels) {
    take(handle, 0, 0, current(), 0);
    find(*handle)->levels = levels;
    return SET(&find(*handle)->array, *array);
}
static int describe_level(Array *array, word handle) {
    word level = handle % DEVICE_SIZE;
    *array = find(handle - level)->array;
    for (int i = 0; i < 3; i++) array->extent[i] >>= level;
    return 0;
}
static const word PADDING = 0xdeadbeefull << 32;

int cuArray3DCreate_v2(word *handle, Array *array) CALL(274, take_array(handle, array, 1), (word)handle, (word)array)
int cuMipmappedArrayCreate(word *handle, Array *array, unsigned levels) CALL(347, take_array(handle, array, levels), (word)handle, (word)array, PADDING | levels)
int cuArrayDestroy(word handle) CALL(89, give(handle), handle)
int cuMipmappedArrayDestroy(word handle) CALL(349, give(handle), handle)
int cuArray3DGetDescriptor_v2(Array *array, word handle) QUERY(describe_level(array, handle))
int cuMipmappedArrayGetLevel(word *level, word handle, unsigned number) QUERY(number < find(handle)->levels ? SET(level, handle + number) : INVALID)

// Graphs. `node` is a CUDA_MEM_ALLOC_NODE_PARAMS, and `any` a CUgraphNodeParams.

static int add_allocation(word *node) { return take(&node[14], 0, node[13], current(), 0); }
static int add_node(word *any) {
    enum { ALLOCATION = 10, FREE = 11, CONDITIONAL = 13 };
    static word body = 1 << 20;
    if ((int)any[0] == CONDITIONAL) return body++, SET(&any[4], (word)&body);
    return (int)any[0] == ALLOCATION ? add_allocation(any + 2) : (int)any[0] == FREE ? give(any[2]) : 0;
}
static int begin_capture(word stream, word graph) { return captured_graph = graph, SET(&captured_stream, stream); }
static int end_capture(word *graph) { return captured_stream = 0, captured_graph ? SET(graph, captured_graph) : take(graph, 0, 0, 0, 0); }

int cuGraphCreate(word *graph, unsigned flags) CALL(501, take(graph, 0, 0, 0, 0), (word)graph, flags)
int cuGraphDestroy(word graph) CALL(517, give(graph), graph)
int cuGraphAddMemAllocNode(word *out, word graph, word after, word count, word *node) CALL(638, add_allocation(node), (word)out, graph, after, count, (word)node)
int cuGraphAddMemFreeNode(word *out, word graph, word after, word count, word block) CALL(639, give(block), (word)out, graph, after, count, block)
int cuGraphAddNode_v2(word *out, word graph, word after, word edges, word count, word *any) CALL(723, add_node(any), (word)out, graph, after, edges, count, (word)any)
int cuGraphConditionalHandleCreate(word *handle, word graph, word context, unsigned value, unsigned flags) QUERY(SET(handle, 1))
int cuStreamBeginCapture_v2(word stream, int mode) CALL(539, begin_capture(stream, 0), stream, mode)
int cuStreamBeginCaptureToGraph(word stream, word graph, word after, word edges, word count, int mode) CALL(720, begin_capture(stream, graph), stream, graph, after, edges, count, mode)
int cuStreamBeginRecaptureToGraph(word stream, int mode, word graph, word callback, word data) CALL(846, begin_capture(stream, graph), stream, mode, graph, callback, data)
int cuStreamEndCapture(word stream, word *graph) CALL(497, end_capture(graph), stream, (word)graph)
int cuStreamIsCapturing(word stream, int *is) QUERY(SET(is, stream && stream == captured_stream))
