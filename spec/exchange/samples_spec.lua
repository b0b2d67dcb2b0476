-- Files that NumPy and Torch7 themselves wrote, against the values in the samples' SOURCES.tsv.

local grain = require "grain"
local samples = require "spec.support.samples"
local support = require "spec.exchange.support"

local DTYPES = {
   b1 = "bool",
   u1 = "uint8",
   i1 = "int8",
   i2 = "int16",
   i4 = "int32",
   i8 = "int64",
   u2 = "int32",
   u8 = "int64",
   f4 = "float32",
   f8 = "float64",
}
local REFUSED = {
   ["npy/py3-objarr.npy"] = "pickled Python objects",
   ["npy/example_c64_little_endian_standard.npy"] = "complex",
}

local function numbers(text, pattern)
   local list = {}
   for word in text:gmatch(pattern) do
      list[#list + 1] = tonumber(word)
   end
   return list
end

local function check_array(x, description)
   local type, shape, fortran, values =
      description:match("(%a%d) shape=(%b()) fortran_order=(%a+),.* FILE order (.*)")
   assert.same({ DTYPES[type], numbers(shape, "%d+") }, { x.dtype, x.shape })
   local reversed = {}
   for axis = 1, x.ndim do
      reversed[axis] = -axis
   end
   assert.close(numbers(values, "%S+"), fortran == "True" and x:permute(reversed) or x, 0)
end

local function t7(name)
   return grain.load(samples.path("t7/" .. name .. ".t7"))
end

describe("the samples", function()
   samples.it("from NumPy have their values, or are refused by name", function()
      local count = 0
      for line in io.lines(samples.path("SOURCES.tsv")) do
         local name, description = line:match("^(npy/[^\t]*).*\t(.*)$")
         if REFUSED[name] then
            assert.raises(REFUSED[name], grain.load, samples.path(name))
         elseif name == "npy/structured.npy" then
            local fields = grain.load(samples.path(name))
            assert.close({ 1, 2, 2.5, 3.1, 4, 5 }, { fields.a, fields.b, fields.c })
            assert.same({ a = "int32 2", b = "float32 2", c = "int64 2" }, support.listed(samples.path(name)))
         elseif name and name:find("npz$") then
            local arrays = grain.load(samples.path(name))
            for member, text in description:gmatch("(%w+)%.npy([^;]*)") do
               check_array(arrays[member], text)
               arrays[member] = nil
            end
            assert.same({}, arrays)
         elseif name then
            check_array(grain.load(samples.path(name)), description)
         end
         count = count + (name and 1 or 0)
      end
      assert.is_true(count >= 24)
   end)

   samples.it("from Torch7 have their tensors and tables", function()
      assert.same({ "float64", { 2, 3 }, { 1, 2, 3, 4, 5, 6.9 } }, support.contents(t7("doubletensor")))
      local floats = t7("floattensor")
      assert.same({ "float32", { 2, 3, 4 } }, { floats.dtype, floats.shape })
      assert.close(0, floats:sum():item() - 12.97241666913, 1e-5)
      assert.same({ hello = 123 }, t7("hello=123"))
      assert.same({ "hello", "world", "third item", 123 }, t7("list_table"))
      assert.same({ [0] = "zero", "hello", "world", "third item", 123 }, t7("map_table1"))
      assert.same({ a = "non number key", "hello", "world", "third item", 123 }, t7("map_table2"))
   end)

   samples.it("from Torch7 have their objects and cycles", function()
      assert.same({ _class = "Blah" }, t7("custom_class"))
      local object, loop = t7("recursive_class"), t7("recursive_kv_table")
      assert.is_true(object._class == "A" and object.a == object)
      assert.is_true(next(loop) == loop and loop[loop] == loop and next(loop, loop) == nil)
      assert.equal("nngraph.Node", t7("nngraph_node")._class)
   end)

   samples.it("hold a graph that runs as a chain", function()
      local graph, linear = t7("gmodule_with_linear_identity"), nil
      for _, node in ipairs(graph.forwardnodes) do
         linear = node.data.module and node.data.module.weight and node.data.module or linear
      end
      local outputs, inputs = unpack(linear.weight.shape)
      local a, b = grain.randn(inputs, { dtype = "float64" }), grain.randn(outputs, { dtype = "float64" })
      local model = grain.torch7.to_chain(graph, { dtype = "float64" })
      assert.close(linear.weight:mv(a) + linear.bias + b, model({ a, b }))
   end)
end)
