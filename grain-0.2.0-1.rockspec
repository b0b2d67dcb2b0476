rockspec_format = "3.0"
package = "grain"
version = "0.2.0-1"
-- `luarocks make` builds the checkout. `luarocks build` reads this archive from the current folder:
--    git archive --prefix=grain-0.2.0/ -o grain-0.2.0.tar.gz HEAD
source = { url = "file://grain-0.2.0.tar.gz" }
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
