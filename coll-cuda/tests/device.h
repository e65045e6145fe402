/* The little of the CUDA driver that the test programs use. They load it as CUDA's runtime does: late. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

/* The call has no prototype, so each argument must have the size of its parameter. */
#define CU(name, ...) CHECK(((int (*)())dlsym(driver, #name))(__VA_ARGS__) == 0)

static void *driver;

/* Makes the primary context of device 0 current. DRIVER may give the library's path. */
static inline void open_device(void) {
    void *context;
    const char *path = getenv("DRIVER");
    CHECK((driver = dlopen(path ? path : "libcuda.so.1", RTLD_NOW)) != NULL);
    CU(cuInit, 0U);
    CU(cuDevicePrimaryCtxRetain, &context, 0);
    CU(cuCtxPushCurrent_v2, context);
}

/* Loading and unloading another library works as ever, and coll does not load the driver by itself. */
static inline void open_device_late(void (*call)(void)) {
    for (int round = 0; round < 2; round++) {
        void *other = dlopen("libBrokenLocale.so.1", RTLD_NOW);
        CHECK(other != NULL);
        call();
        CHECK(dlclose(other) == 0 && !dlopen("libBrokenLocale.so.1", RTLD_NOW | RTLD_NOLOAD));
        CHECK(!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
    }
    open_device();
}

static inline void copy(void *into, const void *from, size_t bytes) {
    CU(cuMemcpyAsync, into, from, bytes, NULL);
    CU(cuStreamSynchronize, NULL);
}

static inline void *on_device(const void *contents, size_t bytes) {
    void *memory;
    CU(cuMemAlloc_v2, &memory, bytes);
    copy(memory, contents, bytes);
    return memory;
}
