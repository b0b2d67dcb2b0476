-- The `next` that all of grain uses in place of the global one.
--
-- Debian 12's LuaJIT compiles the built-in `next` wrongly in two ways. A loop over it can start to skip keys
-- once its traces have failed often enough. And on x86-64 the compiled call sometimes cuts a pointer to 32
-- bits, which ends the process. So there, this is a C function that does the same and is never compiled.

local built_in = (pairs({})) -- luacheck: read globals pairs

-- Later versions are numbered by date.
local library = jit.version:find("^LuaJIT 2%.1%.0%-beta")
   and package.searchpath("grain.libgrain", package.cpath)
local has_next = library and package.loadlib(library, "grb_lua_has_next")

return has_next and has_next(true) and package.loadlib(library --[[@as string]], "grb_lua_next") or built_in
