-- Tensors on a GPU: moving them, random numbers, memory and errors.

local gpu = require "spec.support.gpu"
local grain = require "grain"
local system = require "spec.support.system"

if not gpu.wanted then
   return
end

local CUDA = { device = "cuda" }

describe("a tensor on a GPU", function()
   it("is made, named and printed", function()
      local x = grain.tensor({ { 1, 2 }, { 3, 4 } }, { dtype = "float64", device = "cuda" })
      assert.same({ "cuda:0", "float64", 3 }, { x.device, x.dtype, x:item(2, 1) })
      assert.equal(tostring(x:to("cpu")):gsub("cpu", "cuda:0"), tostring(x))
      assert.equal(x, x:to("cuda:0"))
      assert.equal(gpu.emulated, grain.cuda.device_name():find("emulation") ~= nil)
   end)

   it("travels both ways in any dtype and layout", function()
      for dtype in ("bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"):gmatch("%S+") do
         local x = grain.arange(24):view(2, 3, 4):to(dtype)
         for _, view in ipairs({ x, x:permute(3, 1, 2), x[{ {}, 2 }], x[1][1][2], x[1][1]:expand(2, 4) }) do
            assert.same(view:totable(), view:to("cuda"):to("cpu"):totable())
         end
         assert.same(x:permute(3, 1, 2)[2]:totable(), x:to("cuda"):permute(3, 1, 2)[2]:totable())
         assert.same(x:to("int32"):totable(), x:to("cuda", "int32"):totable())
      end
      assert.same({ 0, 3 }, grain.zeros(0, 3):to("cuda"):to("cpu").shape)
   end)

   it("has the values that the host had when the copy was asked for", function()
      local host, copies = grain.zeros(1250001), {} -- enough to go round the pinned pages
      for i = 1, 9 do
         copies[i] = host:fill_(i):to("cuda")
      end
      for i, copy in ipairs(copies) do
         assert.is_true(grain.equal(host:fill_(i), copy:to("cpu")))
      end
   end)

   it("is uploaded whole, through more pages than there are", function()
      local parts, copies = grain.arange(2 ^ 21 + 77):to("int32"), {}
      for i = 1, 50 do
         copies[i] = parts:add_(1):to("cuda"):narrow(1, 1 + i * 40000, 2):clone()
      end
      for i, copy in ipairs(copies) do
         assert.same({ i * 40001, i * 40001 + 1 }, copy:totable())
      end
      assert.is_true(parts:to("cuda"):to("cpu"):equal(parts))
   end)

   it("passes gradients back across devices, twice", function()
      local x = grain.tensor({ 1, 2, 3 }, { requires_grad = true })
      local grad = grain.grad((x:to("cuda", "float64") ^ 3):sum():to("cpu"), x, { create_graph = true })
      assert.same({ "cpu", "float32", { 3, 12, 27 } }, { grad.device, grad.dtype, grad:totable() })
      assert.close({ 6, 12, 18 }, grain.grad(grad:sum(), x))
      assert.is_true(grain.gradcheck(grain.tanh, { x:to("cuda") }))
   end)

   it("takes values from the host by copy_ and by assigning lists", function()
      local x = grain.zeros(2, 2, CUDA):copy_(grain.tensor({ 1, 2 }))
      x[2] = { 5, 6 }
      assert.same({ { 1, 2 }, { 5, 6 } }, grain.zeros(2, 2):copy_(x):totable())
      assert.same({ 2, 5, 6 }, x[x:gt(1)]:totable())
   end)

   it("follows grain.seed, even one from before the GPU's first use", function()
      grain.seed(5)
      local expected = grain.rand(9)
      for _ = 1, 2 do
         grain.seed(5)
         assert.close(expected, grain.rand(9, CUDA), 0)
         assert.is_false(grain.equal(expected, grain.rand(9, CUDA):to("cpu")))
      end
      local output = system.run(system.lua([[
         grain.seed(5)
         local draw = grain.compile(function() return grain.rand(9, { device = "cuda" }) end)
         for _ = 1, 4 do io.write(tostring(grain.equal(grain.rand(9), draw():to("cpu"))), " ") end
      ]]))
      assert.equal("true true true true ", output)
   end)

   it("is counted in its own device's memory, whose blocks are reused", function()
      local before, host = grain.cuda.memory(), grain.memory().live_bytes
      local function hold_a_megabyte()
         local x = grain.zeros(2 ^ 18, CUDA)
         assert.is_true(grain.cuda.memory(0).peak_bytes >= 4 * x:numel())
         assert.is_true(grain.memory().live_bytes <= host)
      end
      grain.scope(hold_a_megabyte)
      local once = grain.cuda.memory()
      grain.scope(hold_a_megabyte)
      local twice = grain.cuda.memory("cuda:0")
      assert.is_true(twice.live_bytes <= before.live_bytes and twice.cached_bytes >= 2 ^ 20)
      assert.equal(once.live_bytes + once.cached_bytes, twice.live_bytes + twice.cached_bytes)
      assert.is_true(twice.free_bytes < twice.total_bytes)
   end)

   if gpu.emulated or grain.cuda.device_count() > 1 then
      it("moves between GPUs, each of which has its own faults", function()
         local output = system.run("GRAIN_EMULATED_DEVICES=2 " .. system.lua([[
            local a = grain.tensor({ 1, 2 }, { device = "cuda:0", requires_grad = true })
            local b = a:to("cuda:1")
            local loss = (b * b):sum()
            loss:backward()
            b:index_select(1, grain.tensor({ 7 }, { device = "cuda:1" }))
            print(b.device, a.grad.device, a.grad:item(2), pcall(grain.add, a, b))
            print(pcall(grain.cuda.synchronize, 1))
         ]]))
         assert.matches("^cuda:1\tcuda:0\t4\tfalse\t[^\n]*devices, cuda:0 and cuda:1", output)
         assert.matches("an earlier op on cuda:1: index 7", output, 1, true)
      end)
   end
end)

describe("a GPU stays usable after", function()
   after_each(function()
      assert.equal(6, (grain.ones(3, CUDA) * 2):sum():item())
   end)

   it("mixed devices", function()
      local here, there = grain.ones(2, 2), grain.ones(2, 2, CUDA)
      assert.raises("add: the inputs are on different devices, cpu and cuda:0", grain.add, here, there)
      assert.raises("different devices, cuda:0 and cpu", grain.mul_, there, here)
      assert.raises("different devices, cpu and cuda:0", gpu.network("cuda"), grain.ones(1, 4))
      there.requires_grad = true
      assert.raises("the gradient is on cpu but the tensor is on cuda:0", there.backward, there + 1, here)
      local stray = grain.custom_op({
         name = "stray",
         forward = function(_, x)
            return x:sum()
         end,
         backward = function()
            return here
         end,
      })
      assert.raises("the gradient is on cpu but the tensor is on cuda:0", there.backward, stray(there))
   end)

   it("a GPU that the machine lacks", function()
      local count = grain.cuda.device_count()
      local message = ('device "cuda:%d" is not available: this machine has %d GPU'):format(count, count)
      assert.raises(message, grain.ones, 1, { device = "cuda:" .. count })
   end)

   it("running out of memory", function()
      local ok, message = pcall(grain.zeros, grain.cuda.memory().total_bytes, CUDA)
      assert.is_false(ok)
      assert.matches("zeros: cuda:0 .* out of memory: could not allocate %d+ bytes", message)
   end)

   it("a bad label, which the next wait raises once", function()
      local scores, labels = grain.zeros(3, 3, CUDA), grain.tensor({ 0, 3, 2 }, CUDA)
      local message = "an earlier op on cuda:0: label 3 at position 2 is outside 0..2"
      local loss = grain.cross_entropy(scores, labels)
      assert.raises("item: " .. message, loss.item, loss)
      grain.cross_entropy(scores, labels)
      assert.raises("synchronize: " .. message, grain.cuda.synchronize)
      grain.cuda.synchronize()
   end)

   it("a value out of range", function()
      local p = grain.tensor({ 0.5, 2 }, CUDA)
      grain.bernoulli(p)
      assert.raises("not 2 (at position 2)", grain.cuda.synchronize)
   end)

   it("linear algebra, which refuses by name", function()
      assert.raises("inv: not available for float32 on cuda:0", grain.linalg.inv, grain.eye(2, CUDA))
   end)
end)

if gpu.emulated then -- a real GPU's memory is not ours to fill
   describe("the allocator", function()
      it("gives back its cache, and collects garbage, before it gives up", function()
         local output = system.run("GRAIN_EMULATED_MEGABYTES=8 " .. system.lua([[
            for megabytes = 3, 6 do
               io.write(grain.ones(megabytes * 2 ^ 17, { device = "cuda", dtype = "float64" }):item(1))
            end
         ]]))
         assert.equal("1111", output)
      end)

      it("asks for a garbage collection only when dropped tensors fill a quarter of the GPU", function()
         local code = [[
            local canary, dropped = setmetatable({}, { __mode = "v" }), 0
            local x = grain.ones(2 ^ 24, { device = "cuda" })
            jit.off()
            collectgarbage("stop")
            canary[1] = {}
            while canary[1] and dropped < 2 ^ 34 do
               dropped = dropped + (x + 1):numel() * 4
            end
            print(math.floor(dropped / 2 ^ 30 + 0.5))
         ]]
         assert.equal("4\n", select(2, gpu.launches("", code, "GRAIN_EMULATED_MEGABYTES=16384")))
      end)
   end)
end
