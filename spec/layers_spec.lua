-- Calls go one way through the layers: the sources' includes and requires, against docs/architecture.md.

local system = require "spec.support.system"

--- From the lowest. A file may include from its own layer and those before it. Applying an op records it,
--- and gradients are ops, so those two folders are one layer.
local LAYERS = {
   { "runtime/include/" },
   { "kernels/common/", "kernels/[^/]*$" },
   { "kernels/cpu/" },
   { "kernels/cuda/" },
   { "runtime/core/" },
   { "runtime/ops/", "runtime/autograd/" },
   { "runtime/io/", "runtime/terminal/" },
   { "runtime/graph/" },
   { "runtime/comm/" },
   { "bindings/" },
}

--- The headers that lower layers may include all the same, and from where.
local EXCEPTIONS = {
   ["runtime/plan/trace.h"] = "^runtime/", -- the hooks by which a trace learns what the call does
   ["runtime/dispatch/node.h"] = "^runtime/core/tensor%.c$", -- a tensor releases its node
}

local function layer_of(path)
   for layer, folders in ipairs(LAYERS) do
      for _, folder in ipairs(folders) do
         if path:find("^" .. folder) then
            return layer
         end
      end
   end
   error(path .. " lies in no layer")
end

local function may_include(path, header)
   header = header == "grain.h" and "runtime/include/grain.h" or header
   return layer_of(header) <= layer_of(path) or path:find(EXCEPTIONS[header] or "^$") ~= nil
end

local function may_require(path, module)
   local touches_c = module == "ffi" or module == "grain.ffi.library" or module == "grain.ffi.declarations"
   return not touches_c or path:find("^lua/grain/ffi/") ~= nil
end

--- Each name that `pattern` captures in the files under `folders`, and that its file may not use.
local function breaches(folders, pattern, allowed)
   local found, seen = {}, 0
   for path in system.run("find " .. folders .. " -type f"):gmatch("[^\n]+") do
      for name in system.read(path):gmatch(pattern) do
         seen = seen + 1
         found[#found + 1] = not allowed(path, name) and path .. " uses " .. name or nil
      end
   end
   assert(seen > 0, "the pattern matches nothing")
   return found
end

describe("the layers", function()
   it("have no include that points up", function()
      assert.same({}, breaches("kernels runtime bindings", '#%s*include%s*"(.-)"', may_include))
   end)

   it("leave the FFI to lua/grain/ffi", function()
      assert.same({}, breaches("lua bin examples", "require[%s(,]*[\"']([%w_.]+)[\"']", may_require))
   end)

   it("have rules that refuse", function()
      assert.is_false(may_include("kernels/cpu/loop.c", "runtime/core/error.h"))
      assert.is_false(may_include("kernels/cpu/loop.c", "runtime/plan/trace.h"))
      assert.is_false(may_include("runtime/core/storage.c", "runtime/dispatch/node.h"))
      assert.is_false(may_include("runtime/dispatch/apply.c", "runtime/plan/plan.h"))
      assert.is_false(may_include("runtime/io/csv/csv.c", "bindings/tensor/handles.h"))
      assert.is_false(may_require("lua/grain/fit.lua", "ffi"))
   end)
end)
