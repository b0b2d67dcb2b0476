/* A C program that embeds LuaJIT, and has a grain script learn one of the program's own functions.
 * The build says where grain's Lua modules are, in GRAIN_LUA_PATH and GRAIN_LUA_CPATH. */
#include <grain.h>
#include <lauxlib.h>
#include <lualib.h>
#include <stdio.h>

/* It takes a function, and returns a model of that function. */
static const char script[] =
    "local measure = ...\n"
    "local grain = require 'grain'\n"
    "local chain = grain.chain\n"
    "grain.seed(1)\n"
    "local x, y = grain.linspace(-1, 1, 64):view(-1, 1), {}\n"
    "for i = 1, 64 do y[i] = { measure(x:item(i, 1)) } end\n"
    "local model = chain.Sequential({ chain.Linear(1, 16), grain.tanh, chain.Linear(16, 1) })\n"
    "grain.fit(model, {\n"
    "   data = grain.data.loader({ x, grain.tensor(y) }, { batch_size = 64 }),\n"
    "   loss = grain.mse_loss,\n"
    "   optimizer = grain.optim.Adam(model, { lr = 0.02 }),\n"
    "   epochs = 500,\n"
    "   progress = false,\n"
    "})\n"
    "return function(value) return model(grain.tensor({ { value } })):item() end\n";

static int measure(lua_State *lua) {
    double x = luaL_checknumber(lua, 1);
    lua_pushnumber(lua, 1 - x * x);
    return 1;
}

static void search_first(lua_State *lua, const char *field, const char *templates) {
    lua_getglobal(lua, "package");
    lua_getfield(lua, -1, field);
    lua_pushfstring(lua, "%s;%s", templates, lua_tostring(lua, -1));
    lua_setfield(lua, -3, field);
    lua_pop(lua, 2);
}

/* Runs under lua_cpcall, which catches grain's errors as it does any of Lua's. */
static int learn_and_ask(lua_State *lua) {
    luaL_openlibs(lua);
    search_first(lua, "path", GRAIN_LUA_PATH);
    search_first(lua, "cpath", GRAIN_LUA_CPATH);
    if (luaL_loadbuffer(lua, script, sizeof script - 1, "=script")) return lua_error(lua);
    lua_pushcfunction(lua, measure);
    lua_call(lua, 1, 1);
    for (int i = -1; i <= 1; i++) {
        lua_pushvalue(lua, -1);
        lua_pushnumber(lua, i / 2.0);
        lua_call(lua, 1, 1);
        printf("model(%.1f) = %.2f\n", i / 2.0, lua_tonumber(lua, -1));
        lua_pop(lua, 1);
    }
    return 0;
}

int main(void) {
    gr_set_threads(1); /* C and Lua share one runtime, so this holds for the script too */
    lua_State *lua = luaL_newstate();
    if (!lua) return fprintf(stderr, "embed: out of memory\n"), 1;
    int status = lua_cpcall(lua, learn_and_ask, NULL);
    if (status) fprintf(stderr, "embed: %s\n", lua_tostring(lua, -1));
    lua_close(lua); /* frees the tensors that the script still held */
    return status != 0;
}
