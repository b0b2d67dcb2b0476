/* A C program that embeds LuaJIT, and has a grain script learn one of the program's own functions.
 * The build says where grain's Lua modules are, in GRAIN_LUA_PATH and GRAIN_LUA_CPATH. */
#include <grain_lua.h>
#include <lualib.h>
#include <stdio.h>

enum { SAMPLES = 64 };

/* It takes inputs and targets, and returns a function that predicts targets. */
static const char script[] =
    "local x, y = ...\n"
    "local grain = require 'grain'\n"
    "local chain = grain.chain\n"
    "grain.seed(1)\n"
    "local model = chain.Sequential({ chain.Linear(1, 16), grain.tanh, chain.Linear(16, 1) })\n"
    "grain.fit(model, {\n"
    "   data = grain.data.loader({ x, y }, { batch_size = 64 }),\n"
    "   loss = grain.mse_loss,\n"
    "   optimizer = grain.optim.Adam(model, { lr = 0.02 }),\n"
    "   epochs = 500,\n"
    "   progress = false,\n"
    "})\n"
    "return function(inputs) return grain.no_grad(model, inputs) end\n";

/* Lua's tensor uses the program's own array, which must outlive it. */
static void push_column(lua_State *lua, float *values, int64_t count) {
    gr_lua_push(lua, gr_from_pointer(values, GR_INTS(count, 1), NULL, GR_FLOAT32, NULL, NULL));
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
    static float x[SAMPLES], y[SAMPLES], questions[] = {-0.5f, 0, 0.5f};
    for (int i = 0; i < SAMPLES; i++) {
        x[i] = 2.0f * (float)i / (SAMPLES - 1) - 1;
        y[i] = 1 - x[i] * x[i];
    }
    push_column(lua, x, SAMPLES);
    push_column(lua, y, SAMPLES);
    lua_call(lua, 2, 1);
    push_column(lua, questions, 3);
    lua_call(lua, 1, 1);
    gr_tensor *answers = gr_lua_check(lua, -1);
    const float *values = gr_pointer(answers);
    for (int i = 0; i < 3; i++)
        printf("model(%.1f) = %.2f\n", questions[i], values[i * gr_strides(answers).at[0]]);
    return 0;
}

int main(void) {
    gr_set_threads(1); /* C and Lua share one runtime, so this holds for the script too */
    lua_State *lua = luaL_newstate();
    if (!lua) return fprintf(stderr, "embed: out of memory\n"), 1;
    size_t mark = gr_pool_begin();
    int status = lua_cpcall(lua, learn_and_ask, NULL);
    gr_pool_end(mark);
    if (status) fprintf(stderr, "embed: %s\n", lua_tostring(lua, -1));
    lua_close(lua); /* frees the tensors that the script still held */
    return status != 0;
}
