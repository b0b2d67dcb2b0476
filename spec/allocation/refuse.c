/* A library to preload, which refuses chosen allocations among those that grain's C code makes. */
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { MOST_SEGMENTS = 32 };

static struct { uintptr_t start, size; } code[MOST_SEGMENTS];
static int segments, asked, first_refused, last_refused;

static int note_code(struct dl_phdr_info *object, size_t size, void *unused) {
    (void)size, (void)unused;
    for (int i = 0; i < object->dlpi_phnum && strstr(object->dlpi_name, "/libgrain"); i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X)) continue;
        code[segments].start = object->dlpi_addr + segment->p_vaddr;
        code[segments++].size = segment->p_memsz;
    }
    return 0;
}

/* Counts allocations from 1 again, and refuses those from `first` to `last`. */
void refuse_allocations(int first, int last) {
    segments = asked = 0;
    first_refused = first;
    last_refused = last;
    dl_iterate_phdr(note_code, NULL);
}

/* Returns how many were asked for. */
int allow_allocations(void) {
    segments = 0;
    return asked;
}

static bool is_refused(const void *caller) {
    for (int i = 0; i < segments; i++) {
        if ((uintptr_t)caller - code[i].start >= code[i].size) continue;
        asked++;
        return asked >= first_refused && asked <= last_refused;
    }
    return false;
}

#define PASS_ON(name, refusal, ...)                                                                \
    static __typeof__(name) *next;                                                                 \
    if (!next) next = (__typeof__(name) *)dlsym(RTLD_NEXT, #name);                                 \
    return is_refused(__builtin_return_address(0)) ? (errno = ENOMEM, refusal) : next(__VA_ARGS__)

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
void *malloc(size_t size) { PASS_ON(malloc, NULL, size); }
void *calloc(size_t count, size_t size) { PASS_ON(calloc, NULL, count, size); }
void *realloc(void *block, size_t size) { PASS_ON(realloc, NULL, block, size); }
char *strdup(const char *text) { PASS_ON(strdup, NULL, text); }
int posix_memalign(void **block, size_t alignment, size_t size) {
    PASS_ON(posix_memalign, ENOMEM, block, alignment, size);
}
void *mmap(void *place, size_t size, int access, int flags, int file, off_t offset) {
    PASS_ON(mmap, MAP_FAILED, place, size, access, flags, file, offset);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
