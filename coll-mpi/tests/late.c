/* late LIBRARY: runs the `main` of a shared library, opened with local scope as Python does. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
    int (*run)(void) = library ? (int (*)(void))dlsym(library, "main") : NULL;
    if (!run) fprintf(stderr, "late: %s\n", argc == 2 ? dlerror() : "name one library");
    return run ? run() : 1;
}
