-- Sharing a tensor's memory, and copying it as bytes.

local ffi = require "ffi"
local grain = require "grain"
local handles = require "grain.ffi.handles"
local system = require "spec.support.system"

local DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"

--- As in dlpack.h.
local MANAGED = ffi.typeof([[struct {
   void *data; struct { int type, id; } device; int ndim;
   struct { uint8_t code, bits; uint16_t lanes; } dtype;
   int64_t *shape, *strides; uint64_t byte_offset; void *manager_ctx; void (*deleter)(void *);
}]])

local VERSIONED = ffi.typeof([[struct {
   uint32_t major, minor; void *manager_ctx; void (*deleter)(void *); uint64_t flags;
   void *data; struct { int type, id; } device; int ndim;
} *]])

local function collect()
   jit.flush()
   for _ = 1, 3 do
      handles.collect()
   end
end

describe("from_pointer", function()
   it("shares memory in both directions, with the array's dtype", function()
      local array = ffi.new("int16_t[6]", { 1, 2, 3, 4, 5, 6 })
      local x = grain.from_pointer(array, { 2, 3 })
      array[0] = 9
      x[2]:mul_(2)
      assert.same({ "int16", { { 9, 2, 3 }, { 8, 10, 12 } }, 12 }, { x.dtype, x:totable(), array[5] })
   end)

   it("reads the values that the pointer itself does", function()
      for _, element in ipairs({ "int8_t", "uint8_t", "char", "const volatile int16_t", "long" }) do
         local array = ffi.new(element .. "[1]", -1)
         assert.equal(tonumber(array[0]), grain.from_pointer(array, { 1 }):item())
      end
   end)

   it("follows strides, such as those of an image with padded rows", function()
      local array = ffi.new("float[?]", 8, { 1, 2, 3, -1, 4, 5, 6, -1 })
      local x = grain.from_pointer(
         ffi.cast("void *", array),
         { 3, 2 },
         { dtype = "float32", strides = { 1, 4 } }
      )
      assert.close({ 5, 7, 9 }, x:sum(2))
      assert.same({ { 1, 4 }, 4 }, { x:stride(), x:stride(-1) })
      assert.equal(-1, array[3])
   end)

   it("notices that two tensors on one array overlap", function()
      local array = ffi.new("float[4]", { 1, 2, 3, 4 })
      grain.from_pointer(array, { 2, 2 }):copy_(grain.from_pointer(array, { 2, 2 }):t())
      assert.same({ 1, 3, 2, 4 }, { array[0], array[1], array[2], array[3] })
   end)

   it("notices that in a compiled function too", function()
      local add = grain.compile(function(x, y)
         x:add_(y)
      end)
      add(grain.zeros(100), grain.zeros(100))
      for _ = 1, 2 do
         local all = grain.ones(101)
         add(grain.from_pointer(all:pointer() + 1, { 100 }), all:narrow(1, 1, 100))
         assert.equal(201, all:sum():item())
      end
   end)

   it("never adopts the memory as a gradient", function()
      local array, w = ffi.new("float[2]", { 1, 2 }), grain.zeros({ 2 }, { requires_grad = true })
      for _ = 1, 2 do
         local doubled = w + w
         doubled:backward(grain.from_pointer(array, { 2 }))
      end
      assert.close({ 4, 8 }, w.grad)
      assert.same({ 1, 2 }, { array[0], array[1] })
   end)

   for name, hold in pairs({
      ["a view"] = function(x)
         return x:narrow(1, 2, 1)
      end,
      ["an autograd node"] = function(x)
         return x * grain.ones({ 2 }, { requires_grad = true })
      end,
      ["a pointer"] = function(x)
         return x:pointer()
      end,
   }) do
      it(
         "keeps the owner for as long as " .. name .. " needs it, even if the owner holds the tensor",
         function()
            local alive, held = setmetatable({}, { __mode = "v" }), {} -- luacheck: ignore 241
            coroutine.wrap(function()
               local owner = { array = ffi.new("float[2]") }
               owner.x = grain.from_pointer(owner.array + 0, { 2 }, { owner = owner })
               alive[1], held[1] = owner, hold(owner.x)
            end)()
            collect()
            assert.is_true(alive[1] ~= nil)
            held[1] = nil
            collect()
            collect()
            assert.is_nil(alive[1])
         end
      )
   end

   it("refuses what it can see to be wrong", function()
      local array, from = ffi.new("float[4]"), grain.from_pointer
      assert.raises("float32 of shape 5 spans 20 bytes, but the array has 16", from, array, { 5 })
      assert.raises("spans 20 bytes", from, array, { 2 }, { strides = { 4 } })
      assert.raises("2 axes, but there are 1 strides", from, array, { 2, 2 }, { strides = { 1 } })
      assert.raises("'strides' must be", from, array, { 2 }, { strides = { -1 } })
      assert.raises("give 'dtype'", from, ffi.cast("void *", array), { 1 })
      assert.raises("bool needs a `bool *`", from, ffi.new("uint8_t[1]", 255), { 1 }, { dtype = "bool" })
      assert.raises("the pointer is NULL", from, ffi.cast("float *", 0), { 1 })
      assert.raises("a multiple of 4", from, ffi.cast("char *", array) + 1, { 1 }, { dtype = "float32" })
      for _, value in ipairs({ "text", 1, io.stdout, ffi.new("int64_t", 8), ffi.typeof("float *") }) do
         assert.raises("'pointer' must be", from, value, { 1 }, { dtype = "uint8" })
      end
      assert.raises("cannot share memory", grain.compile(grain.ones(1).pointer), grain.ones(1))
   end)
end)

describe("pointer", function()
   it("is typed, starts at a view's first element, and outlives the tensor", function()
      local pointer
      grain.scope(function()
         pointer = grain.arange(4, { dtype = "float64" }):narrow(1, 2, 3):pointer()
      end)
      grain.full({ 4 }, 7, { dtype = "float64" })
      assert.is_true(ffi.istype("double *", pointer))
      assert.same({ 1, 2, 3 }, { pointer[0], pointer[1], pointer[2] })
   end)
end)

describe("bytes", function()
   it("are the elements in row-major order, whatever the strides", function()
      local x = grain.tensor({ { 1, 2 }, { 3, 4 } }, { dtype = "uint8" })
      assert.same({ "\1\2\3\4", "\1\3\2\4", 10 }, { x:bytes(), x:t():bytes(), x:sum():item() })
      assert.equal("\0\0\192\63", grain.tensor({ 1.5 }, { requires_grad = true }):bytes())
      assert.close({ 1.5, -2 }, grain.from_bytes("\0\0\192\63\0\0\0\192", { 2 }))
      assert.equal("\0\1\1", grain.from_bytes("\0\1\200", { 3 }, { dtype = "bool" }):bytes())
      assert.equal("", grain.from_bytes("", { 2, 0 }):bytes())
   end)

   it("must be as many as the shape needs, and fit in a string", function()
      assert.raises(
         "float32 of shape 2 takes 8 bytes, but the string has 7",
         grain.from_bytes,
         "1234567",
         { 2 }
      )
      local vast = grain.ones(1):expand(2 ^ 30)
      assert.raises("more than the 2 GB", vast.bytes, vast)
   end)
end)

describe("DLPack", function()
   it("describes a tensor as its specification says, for every dtype", function()
      local codes = { bool = 6, uint = 1, int = 0, float = 2, bfloat = 4 }
      for dtype in DTYPES:gmatch("%S+") do
         local x = grain.arange(6):to(dtype):view(2, 3):t()
         local pointer = grain.to_dlpack(x)
         local m = ffi.cast(ffi.typeof("$ *", MANAGED), pointer)
         assert.same(
            { 1, 2, codes[dtype:match("%a+")], tonumber(dtype:match("%d+")) or 8, 1 },
            { m.device.type, m.ndim, m.dtype.code, m.dtype.bits, m.dtype.lanes }
         )
         assert.is_true(m.shape[0] == 3 and m.shape[1] == 2 and m.strides[0] == 1 and m.strides[1] == 3)
         local back = grain.from_dlpack(pointer)
         assert.is_true(back.dtype == dtype and back:equal(x) and back:pointer() == x:pointer())
      end
   end)

   it("gives an empty tensor a NULL pointer", function()
      local pointer = grain.to_dlpack(grain.zeros(2, 0))
      assert.is_true(ffi.cast(ffi.typeof("$ *", MANAGED), pointer).data == nil)
      assert.same({ 2, 0 }, grain.from_dlpack(pointer).shape)
   end)

   it("has the versioned form, but refuses another major version or a read-only tensor", function()
      local x, options = grain.arange(6):view(2, 3):t(), { versioned = true }
      local pointer = grain.to_dlpack(x, options)
      local m = ffi.cast(VERSIONED, pointer)
      assert.is_true(m.major == 1 and m.flags == 0 and m.data == x:pointer() and m.ndim == 2)
      m.flags = 1
      assert.raises("read-only", grain.from_dlpack, pointer, options)
      m.major, m.flags = 2, 0
      assert.raises("version 1 of DLPack, not 2", grain.from_dlpack, pointer, options)
      m.major, m.minor = 1, 9
      assert.is_true(grain.from_dlpack(pointer, options):equal(x))
   end)

   -- In a process of its own, since busted's ffi.typeof keeps each of its arguments alive.
   it("keeps a structure that is in the collector's memory for as long as the tensor", function()
      local code = [[
         local ffi, collect = require "ffi", require("grain.ffi.handles").collect
         local fields = "void *data; int type, id, ndim; uint8_t code, bits; uint16_t lanes; void *rest[5];"
         local alive, value = setmetatable({}, { __mode = "k" }), ffi.new("float[1]")
         coroutine.wrap(function()
            local managed = ffi.new("struct {" .. fields .. "}[1]", { { value, 1, 0, 0, 2, 32, 1 } })
            alive[managed], X = true, grain.from_dlpack(managed)
         end)()
         for _ = 1, 2 do
            collect()
            collect()
            io.write(next(alive) and "kept " or "freed")
            X = nil
         end]]
      assert.equal("kept freed", (system.run(system.lua(code))))
   end)

   it("frees an exported tensor only when its deleter is called", function()
      collect()
      local before = grain.memory().live_bytes
      local pointer = grain.scope(function()
         return grain.to_dlpack(grain.ones(1024))
      end)
      assert.equal(before + 4096, grain.memory().live_bytes)
      grain.scope(function()
         grain.from_dlpack(pointer)
      end)
      assert.equal(before, grain.memory().live_bytes)
   end)

   it("takes an offset and no strides, and refuses another device or dtype", function()
      local values, shape = ffi.new("int32_t[3]", { 7, 8, 9 }), ffi.new("int64_t[1]", 2)
      local managed = ffi.new(ffi.typeof("$[1]", MANAGED), { { values, { 1, 0 }, 1, { 0, 32, 1 }, shape } })
      managed[0].byte_offset = 4
      grain.scope(function()
         assert.same({ 8, 9 }, grain.from_dlpack(managed):totable())
      end)
      assert.raises("only once", grain.from_dlpack, managed)
      assert.raises("this points to int32 elements", grain.from_dlpack, values)
      managed[0].dtype.code = 5
      assert.raises("no dtype with the code 5, 32 bits", grain.from_dlpack, managed + 0)
      managed[0].device.type = 2
      assert.raises("its device type is 2", grain.from_dlpack, managed + 0)
      assert.same({ 7, 2 }, { values[0], tonumber(shape[0]) })
   end)
end)
