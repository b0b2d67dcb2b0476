/* Passing tensors between a C program and the LuaJIT state that it embeds. The two sides share the
 * memory, but not the autograd graph. examples/embed.c uses both functions.
 *
 * They are defined here so that libgrain need not link to Lua. Like Lua's own functions, they raise
 * a Lua error on failure, so call them from a lua_CFunction or under lua_cpcall. */
#ifndef GRAIN_LUA_H
#define GRAIN_LUA_H

#include <grain.h>
#include <string.h>
#ifdef __cplusplus
extern "C" {
#endif
#include <lauxlib.h>

/* Not public. Replaces the top of the stack with what a function of grain's makes of it. */
static inline void gr_lua_convert_(lua_State *lua, const char *function) {
    lua_getglobal(lua, "require");
    lua_pushliteral(lua, "grain");
    lua_call(lua, 1, 0);
    lua_getglobal(lua, "require");
    lua_pushliteral(lua, "grain.ffi.sharing");
    lua_call(lua, 1, 1);
    lua_getfield(lua, -1, function);
    lua_replace(lua, -2);
    lua_insert(lua, -2);
    lua_call(lua, 1, 1);
}

/* Pushes a Lua tensor with the memory of `x`. It stays valid after the pool of `x` has ended. If
 * one of the program's own calls has failed, this raises that error, and clears it. */
static inline void gr_lua_push(lua_State *lua, gr_tensor *x) {
    if (gr_failed()) {
        lua_pushstring(lua, gr_error());
        gr_clear_error();
        lua_error(lua);
    }
    lua_pushlightuserdata(lua, x);
    gr_lua_convert_(lua, "from_host");
}

/* A tensor in the caller's pool, with the memory of the Lua tensor at that index of the stack. */
static inline gr_tensor *gr_lua_check(lua_State *lua, int index) {
    gr_tensor *x = NULL;
    lua_pushvalue(lua, index);
    gr_lua_convert_(lua, "to_host");
    memcpy(&x, lua_tostring(lua, -1), sizeof(gr_tensor *));
    lua_pop(lua, 1);
    return x;
}

#ifdef __cplusplus
}
#endif
#endif
