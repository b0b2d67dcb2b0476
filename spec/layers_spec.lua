-- Each layer uses only itself and those below it: by include, by call and by require.

local system = require "spec.support.system"

--- From the lowest, as docs/architecture.md has them.
local C_LAYERS = {
   { "runtime/include/" },
   { "kernels/attrs/", "kernels/common/" },
   { "kernels/cpu/" },
   { "kernels/cuda/" },
   { "runtime/platform/" },
   { "runtime/core/" },
   { "runtime/dispatch/" },
   { "runtime/ops/" },
   { "runtime/autograd/" },
   { "runtime/plan/" },
   { "runtime/graph/" },
   { "runtime/io/" },
   { "runtime/text/" },
   { "runtime/comm/" },
   { "runtime/terminal/" },
   { "bindings/" },
}

--- A package is a folder of lua/grain with the file of its name, if there is one. "grain" is lua/grain.lua.
local LUA_LAYERS = {
   { "core", "ffi" },
   { "tensor" },
   { "autograd" },
   { "linalg", "fft" },
   { "distributions" },
   { "init" },
   { "cuda" },
   { "chain" },
   { "optim" },
   { "text" },
   { "data" },
   { "files" },
   { "torch7" },
   { "compile" },
   { "symbol" },
   { "onnx" },
   { "plot" },
   { "metrics" },
   { "train" },
   { "distributed" },
   { "models" },
   { "grain" },
   { "cli" },
}

local function position(layers, name, is_in)
   for height, parts in ipairs(layers) do
      for _, part in ipairs(parts) do
         if is_in(name, part) then
            return height
         end
      end
   end
   error(name .. " lies in no layer")
end

local function c_layer(path)
   return position(C_LAYERS, path == "grain.h" and "runtime/include/grain.h" or path, function(name, folder)
      return name:sub(1, #folder) == folder
   end)
end

local function lua_layer(module)
   return position(LUA_LAYERS, module:match("^grain%.([^.]+)") or module, rawequal)
end

local function may_use(path, other)
   return c_layer(other) <= c_layer(path)
end

local function may_require(path, module)
   if module == "ffi" or module == "grain.ffi.library" or module == "grain.ffi.declarations" then
      return path:find("^lua/grain/ffi/") ~= nil
   end
   local own = path:match("^lua/(.*)%.lua$")
   return not (own and module:find("^grain")) or lua_layer(module) <= lua_layer((own:gsub("/", ".")))
end

--- Each name that `pattern` captures in the files under `folders`, and that its file may not use.
local function breaches(folders, pattern, allowed)
   local found, seen = {}, 0
   for path in system.run("find " .. folders .. " -type f ! -name topics.lua"):gmatch("[^\n]+") do
      for name in system.read(path):gmatch(pattern) do
         seen = seen + 1
         found[#found + 1] = not allowed(path, name) and path .. " uses " .. name or nil
      end
   end
   assert(seen > 0, "the pattern matches nothing")
   return found
end

local function exists(path)
   local file = io.open(path)
   return file and file:close()
end

describe("the layers", function()
   it("have no include that points up", function()
      assert.same({}, breaches("kernels runtime bindings", '#%s*include%s*"(.-)"', may_use))
   end)

   it("have no call that points up, as the linker sees them", function()
      local objects = (os.getenv("GRAIN_BUILD") or "build") .. "/CMakeFiles/grain.dir"
      local listing = system.run(("cd %s && nm -gA $(find * -name '*.o')"):format(system.quote(objects)))
      local definers, uses, found = {}, {}, {}
      for source, kind, name in listing:gmatch("([^\n:]+)%.o:[%x ]* (%a) (gr%w*_[%w_]+)") do
         if kind == "U" and exists(source) then
            uses[#uses + 1] = { source, name }
         elseif exists(source) then
            definers[name] = source
         end
      end
      for _, use in ipairs(uses) do
         local source, name = unpack(use)
         found[#found + 1] = not may_use(source, definers[name] or source) and source .. " calls " .. name
            or nil
      end
      assert.is_true(#uses > 1000)
      assert.same({}, found)
   end)

   it("have no require that points up, and leave the FFI to lua/grain/ffi", function()
      assert.same({}, breaches("lua bin examples", "require[_later]*[%s(,]*[\"']([%w_.]+)[\"']", may_require))
      assert.same({}, breaches("lua/grain.lua", '%["(grain%.[%w_.]+)"%]', may_require))
   end)

   it("have rules that refuse", function()
      assert.is_false(may_use("kernels/cpu/loop.c", "runtime/core/error.h"))
      assert.is_false(may_use("runtime/core/storage.c", "runtime/dispatch/node.h"))
      assert.is_false(may_use("runtime/dispatch/apply.c", "runtime/plan/trace.h"))
      assert.is_false(may_use("runtime/io/csv/csv.c", "bindings/tensor/handles.h"))
      assert.is_false(may_require("lua/grain/train/fit.lua", "ffi"))
      assert.is_false(may_require("lua/grain/chain/base.lua", "grain.files.files"))
   end)
end)
