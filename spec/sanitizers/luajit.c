/* A `luajit` command for the sanitizers: luajit [-e CODE]... [SCRIPT [ARGUMENT]...]
 *
 * It closes its state however it exits, since LSan cannot follow pointers that Lua holds.
 *
 * With GRAIN_SANITIZED=collector the JIT is off, the collector never rests, and Lua's heap comes
 * from malloc, so that ASan sees C use a string or an array that was collected. The JIT does not
 * get that heap: it writes wrong code when objects lie as far apart as ASan puts them. */
#include <lauxlib.h>
#include <lua.h>
#include <luajit.h>
#include <lualib.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static lua_State *lua;

/* Open MPI leaks from libraries that it then unloads, which no suppression can name. */
/* NOLINTNEXTLINE(clang-diagnostic-reserved-identifier): LSan's own name. */
__attribute__((visibility("default"))) int __lsan_is_turned_off(void) {
    return getenv("OMPI_COMM_WORLD_RANK") != NULL;
}

static void *allocate(void *unused, void *block, size_t old_size, size_t size) {
    (void)unused, (void)old_size;
    if (size > 0) return realloc(block, size);
    free(block);
    return NULL;
}

static void raise_interrupted(lua_State *running, lua_Debug *unused) {
    (void)unused;
    lua_sethook(running, NULL, 0, 0);
    luaL_error(running, "interrupted!");
}

static void on_interrupt(int number) {
    signal(number, SIG_DFL);
    /* NOLINTNEXTLINE(bugprone-signal-handler): Lua allows this one call from a handler. */
    lua_sethook(lua, raise_interrupted, LUA_MASKCALL | LUA_MASKRET | LUA_MASKCOUNT, 1);
}

static int add_traceback(lua_State *running) {
    if (lua_isstring(running, 1)) luaL_traceback(running, running, lua_tostring(running, 1), 1);
    return 1;
}

/* Calls the chunk that a load left on the stack, above the handler of errors. */
static bool run(int load_status, int count, char **words) {
    if (load_status == 0 && lua_checkstack(lua, count)) {
        for (int i = 0; i < count; i++) lua_pushstring(lua, words[i]);
        signal(SIGINT, on_interrupt);
        int status = lua_pcall(lua, count, 0, 1);
        signal(SIGINT, SIG_DFL);
        if (status == 0) return true;
    }
    if (lua_isstring(lua, -1)) fprintf(stderr, "luajit: %s\n", lua_tostring(lua, -1));
    return false;
}

static void open_state(void) {
    const char *mode = getenv("GRAIN_SANITIZED");
    bool collector = mode && strcmp(mode, "collector") == 0;
    lua = collector ? lua_newstate(allocate, NULL) : luaL_newstate();
    luaL_openlibs(lua);
    if (!collector) return;
    luaJIT_setmode(lua, 0, LUAJIT_MODE_ENGINE | LUAJIT_MODE_OFF);
    lua_gc(lua, LUA_GCSETPAUSE, 100);
    lua_gc(lua, LUA_GCSETSTEPMUL, 400);
}

static int close_and_exit(lua_State *running) {
    int status = lua_isboolean(running, 1) ? !lua_toboolean(running, 1)
                                           : (int)luaL_optinteger(running, 1, EXIT_SUCCESS);
    lua_close(lua);
    exit(status);
}

int main(int count, char **words) {
    open_state();
    lua_getglobal(lua, "os");
    lua_pushcfunction(lua, close_and_exit);
    lua_setfield(lua, -2, "exit");
    lua_settop(lua, 0);
    lua_pushcfunction(lua, add_traceback);

    int script = 1;
    while (script + 1 < count && strcmp(words[script], "-e") == 0) script += 2;
    lua_newtable(lua);
    for (int i = 0; i < count; i++) {
        lua_pushstring(lua, words[i]);
        lua_rawseti(lua, -2, i - script);
    }
    lua_setglobal(lua, "arg");

    bool ok = true;
    for (int i = 2; ok && i < script; i += 2)
        ok = run(luaL_loadbuffer(lua, words[i], strlen(words[i]), "=(command line)"), 0, NULL);
    if (ok && script < count)
        ok = run(luaL_loadfile(lua, words[script]), count - script - 1, words + script + 1);
    lua_close(lua);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
