/* libFuzzer's entry points. They hand each input to spec/fuzz/driver.lua, in a Lua state whose
 * lines count as coverage and whose memory the sanitizers watch. */
#include <lauxlib.h>
#include <lualib.h>
#include <sanitizer/lsan_interface.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "spec/fuzz/hdf5_builder.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

enum { DRIVER = 1 }; /* its table's place on Lua's stack */

static lua_State *lua;

/* ---- Coverage ---- */

__attribute__((section("__libfuzzer_extra_counters"))) static uint8_t steps[1 << 15];

/* Asking for the source is slow, so it is done only when the function has changed. */
static uintptr_t current_source(lua_State *state, lua_Debug *event) {
    static const void *function, *source;
    lua_getinfo(state, "f", event);
    if (function != lua_topointer(state, -1)) {
        function = lua_topointer(state, -1);
        lua_getinfo(state, "S", event);
        source = event->source;
    }
    lua_pop(state, 1);
    return (uintptr_t)source;
}

/* A step from one line to the next stands for a branch. */
static void count_step(lua_State *state, lua_Debug *event) {
    static const uint64_t GOLDEN = 0x9e3779b97f4a7c15;
    static uint64_t previous;
    uint64_t place = (current_source(state, event) << 12 ^ event->currentline) * GOLDEN >> 32;
    steps[(place ^ previous) % sizeof steps]++;
    previous = place >> 1;
}

/* ---- The Lua state ---- */

/* The leak checker cannot follow LuaJIT's tagged pointers. */
static void *allocate(void *unused, void *block, size_t old_bytes, size_t bytes) {
    (void)unused, (void)old_bytes;
    if (bytes == 0) return free(block), NULL;
    __lsan_disable();
    block = realloc(block, bytes);
    __lsan_enable();
    return block;
}

/* An error that reaches C is a finding. */
static void check(int status) {
    if (status == 0) return;
    __sanitizer_report_error_summary(lua_tostring(lua, -1));
    abort();
}

static int build_hdf5(lua_State *state) {
    size_t size;
    const char *recipe = luaL_checklstring(state, 2, &size);
    const char *path = luaL_checkstring(state, 1);
    lua_pushinteger(state, build_hdf5_file(path, (const uint8_t *)recipe, size));
    return 1;
}

static int count_open_hdf5(lua_State *state) {
    lua_pushinteger(state, count_open_hdf5_objects());
    return 1;
}

/* ---- For libFuzzer ---- */

/* Its own limit is by the clock, which says little on a busy machine. The signal asks it to report
 * and exit, which it does without looking for leaks. */
static void stop_if_due(void) {
    const char *seconds = getenv("FUZZ_CPU_SECONDS");
    if (!seconds || (double)clock() < strtod(seconds, NULL) * CLOCKS_PER_SEC) return;
    __lsan_do_leak_check();
    raise(SIGUSR1);
}

int LLVMFuzzerInitialize(int *count, char ***arguments) {
    (void)count, (void)arguments;
    static const luaL_Reg HDF5[] = {
        {"build", build_hdf5}, {"count_open", count_open_hdf5}, {NULL, NULL}};
    lua = lua_newstate(allocate, NULL);
    luaL_openlibs(lua);
    luaL_register(lua, "hdf5_builder", HDF5);
    lua_settop(lua, 0);
    check(luaL_dofile(lua, "spec/fuzz/driver.lua"));
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    lua_getfield(lua, DRIVER, "run");
    lua_pushlstring(lua, (const char *)data, size);
    lua_sethook(lua, count_step, LUA_MASKLINE, 0);
    check(lua_pcall(lua, 1, 0, 0));
    lua_sethook(lua, NULL, 0, 0);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    stop_if_due();
    lua_getfield(lua, DRIVER, "mutate");
    lua_pushlstring(lua, (const char *)data, size);
    lua_pushnumber(lua, seed);
    check(lua_pcall(lua, 2, 1, 0));
    size_t length;
    const char *mutant = lua_tolstring(lua, -1, &length);
    if (mutant && length <= most) memcpy(data, mutant, length);
    else length = LLVMFuzzerMutate(data, size, most);
    lua_pop(lua, 1);
    return length;
}
