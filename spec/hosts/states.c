/* A Lua module that makes other Lua states, and runs chunks in them on threads, as a host would. */
#include <lauxlib.h>
#include <lualib.h>
#include <pthread.h>

static int new_state(lua_State *lua) {
    lua_State *state = luaL_newstate();
    luaL_openlibs(state);
    lua_pushlightuserdata(lua, state);
    return 1;
}

static int close_state(lua_State *lua) {
    lua_close(lua_touserdata(lua, 1));
    return 0;
}

/* Takes a state, a chunk and strings, and puts that call on the state's stack. */
static lua_State *prepare(lua_State *lua) {
    lua_State *state = lua_touserdata(lua, 1);
    size_t length;
    const char *chunk = luaL_checklstring(lua, 2, &length);
    lua_settop(state, 0);
    luaL_loadbuffer(state, chunk, length, "chunk");
    for (int i = 3; i <= lua_gettop(lua); i++) lua_pushstring(state, lua_tostring(lua, i));
    return state;
}

/* Returns the state, or NULL if the call raised. */
static void *call(void *state) {
    return lua_pcall(state, lua_gettop(state) - 1, 1, 0) == 0 ? state : NULL;
}

static int report(lua_State *lua, lua_State *state, void *success) {
    lua_pushstring(lua, lua_tostring(state, -1));
    return success ? 1 : lua_error(lua);
}

static int run(lua_State *lua) {
    lua_State *state = prepare(lua);
    return report(lua, state, call(state));
}

typedef struct task {
    pthread_t thread;
    lua_State *state;
} task;

static int start(lua_State *lua) {
    lua_State *state = prepare(lua);
    task *t = lua_newuserdata(lua, sizeof *t);
    t->state = state;
    return pthread_create(&t->thread, NULL, call, state) == 0 ? 1 : luaL_error(lua, "no thread");
}

static int join(lua_State *lua) {
    const task *t = lua_touserdata(lua, 1);
    void *success;
    pthread_join(t->thread, &success);
    return report(lua, t->state, success);
}

int luaopen_states(lua_State *lua) {
    static const luaL_Reg functions[] = {{"new", new_state}, {"close", close_state}, {"run", run},
                                         {"start", start},   {"join", join},         {NULL, NULL}};
    lua_newtable(lua);
    luaL_register(lua, NULL, functions);
    return 1;
}
