rockspec_format = "3.0"
package = "grain"
version = "scm-1"
-- `luarocks make` builds the checkout that holds this file, and does not use the URL.
source = { url = "git+file://." }
description = {
   summary = "A deep-learning runtime for LuaJIT",
   detailed = "Tensors, autograd and tuned kernels in C, with layers, training and checkpoints in Lua.",
   license = "MIT",
}
-- It needs LuaJIT, which is not a rock, and system libraries that CMake names if they are missing.
dependencies = { "lua == 5.1" }
build = {
   type = "cmake",
   variables = { LIBDIR = "$(LIBDIR)", LUADIR = "$(LUADIR)", GRAIN_ROCK = "ON", GRAIN_EXAMPLES = "OFF" },
   install = { bin = { grain = "bin/grain" } },
   copy_directories = {},
}
deploy = { wrap_bin_scripts = false }
