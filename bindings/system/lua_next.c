/* Lua's `next` as a plain C function, which the JIT cannot compile. lua/grain/core/next.lua says
 * why.
 *
 * These two are Lua C functions, for package.loadlib. The host's API is looked up, since libgrain
 * also runs where there is no Lua. */
#include <dlfcn.h>
#include <pthread.h>

enum { LUA_TABLE_TYPE = 5 };

static struct {
    void (*check_type)(void *lua, int argument, int type);
    void (*set_top)(void *lua, int top);
    int (*next)(void *lua, int table);
} api;

static void look_up_api(void) {
    api.check_type = dlsym(RTLD_DEFAULT, "luaL_checktype");
    api.set_top = dlsym(RTLD_DEFAULT, "lua_settop");
    api.next = dlsym(RTLD_DEFAULT, "lua_next");
}

/* Returns its argument if grb_lua_next can be used, and otherwise nothing. */
int grb_lua_has_next(void *lua) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)lua;
    pthread_once(&once, look_up_api);
    return api.check_type && api.set_top && api.next;
}

int grb_lua_next(void *lua) {
    api.check_type(lua, 1, LUA_TABLE_TYPE);
    api.set_top(lua, 2);
    if (api.next(lua, 1)) return 2;
    api.set_top(lua, 2); /* pushes nil */
    return 1;
}
