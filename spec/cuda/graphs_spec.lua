-- Compiled functions and bound symbols on a GPU, against eager calls.

local gpu = require "spec.support.gpu"
local grain = require "grain"

if not gpu.wanted then
   return
end

local CUDA = { device = "cuda" }

local function trainer(name, options)
   local model = gpu.network("cuda")
   local opt = grain.optim[name](model, { lr = 0.05 })
   local step = gpu.step(model, opt)
   return options and grain.compile(step, options) or step, model, opt
end

local function assert_graph(compiled)
   assert.matches("on cuda:0, as a CUDA graph", tostring(compiled), 1, true)
end

describe("a CUDA graph", function()
   for _, name in ipairs({ "Adam", "RMSprop" }) do
      it("trains as eager steps do, and skips " .. name .. "'s updates until a fault is raised", function()
         local results, step = {}, nil
         for i, options in ipairs({ false, {} }) do
            local model, opt
            step, model, opt = trainer(name, options)
            local early = gpu.train(step, "cuda", 1, 4)
            local x, y = gpu.batch(1, "cuda")
            local before = model:flat_parameters()
            step(x, y + 1)
            step(x, y)
            assert.raises("an earlier op on cuda:0: label 3 at position", grain.cuda.synchronize)
            assert.close(before, model:flat_parameters(), 0)
            opt.lr = 0.01
            local late = gpu.train(step, "cuda", 5, 7)
            results[i] = grain.cat({ early, late, model:flat_parameters(), model:flat_gradients() })
         end
         assert_graph(step)
         assert.close(results[1], results[2], 1e-5)
      end)
   end

   it("is captured again when a larger plan moves the arena, and recomputes a block", function()
      local function block(x)
         return x:sin():dropout(0.5):cumsum(1):tanh()
      end
      local function slope(x)
         return grain.grad(grain.recompute(block, x):sum(), x)
      end
      local step, results = grain.compile(slope), {}
      for i, fn in ipairs({ slope, step }) do
         grain.seed(1)
         local slopes = {}
         for j, length in ipairs({ 4, 4, 4, 4, 300, 4, 300, 4, 300, 4 }) do
            slopes[j] = fn(grain.randn({ length }, { device = "cuda", requires_grad = true }))
         end
         results[i] = grain.cat(slopes)
      end
      assert_graph(step)
      assert.close(results[1], results[2], 1e-6)
   end)

   it("leaves running statistics alone until a fault is raised", function()
      local norm, rows = grain.chain.BatchNorm(2):to("cuda"), grain.tensor({ { 1, 2 }, { 3, 6 } }, CUDA)
      local step = grain.compile(function(ids)
         return norm(grain.index_select(rows, 1, ids))
      end)
      local good, bad = grain.arange(2):to("cuda"), grain.arange(1, 3):to("cuda")
      for updates = 1, 3 do
         step(good)
         step(bad)
         step(good)
         assert.raises("index 2 at position", grain.cuda.synchronize)
         assert.close(grain.tensor({ 2, 4 }) * (1 - 0.9 ^ updates), norm.running_mean)
      end
      assert_graph(step)
   end)

   it("passes compile's own check, which a bad label does not confuse", function()
      local step = trainer("Adam", { check = true })
      assert.close(gpu.train(trainer("Adam"), "cuda", 1, 3), gpu.train(step, "cuda", 1, 3), 1e-5)
      local x, y = gpu.batch(1, "cuda")
      assert.raises("label 3 at position", function()
         step(x, y + 1):item()
      end)
      grain.cuda.synchronize()
   end)

   it("follows arguments and results that start to move after it was captured", function()
      local double = grain.compile(function(x)
         return x * 2
      end)
      local rows, results = grain.arange(300):view(100, 3):to("cuda"), {}
      for _ = 1, 4 do
         grain.scope(function()
            assert.same({ 294, 296, 298 }, double(rows[50]):totable())
         end)
      end
      assert_graph(double)
      for i, row in ipairs({ 1, 100, 2, 50 }) do
         results[i] = double(rows[row])
      end
      assert.same({ 0, 594, 6, 294 }, grain.stack(results)[{ {}, 1 }]:totable())
      assert_graph(double)
   end)

   it("writes into its arguments, and nowhere between their elements", function()
      local bump = grain.compile(function(x)
         x:add_(1)
      end)
      local x = grain.zeros(2, 5, CUDA)
      for _, column in ipairs({ 2, 3, 4, 4, 1, 4 }) do
         bump(x[{ {}, column }])
      end
      assert_graph(bump)
      assert.same({ { 1, 1, 1, 3, 0 }, { 1, 1, 1, 3, 0 } }, x:totable())
   end)

   it("adds to gradients, and leaves alone those that were kept", function()
      local w, kept = grain.ones(2, { device = "cuda", requires_grad = true }), {}
      local add = grain.compile(function(x)
         grain.mul(w, x):sum():backward()
      end)
      for i = 1, 5 do
         w.grad = nil
         add(grain.full({ 2 }, i, CUDA))
         add(grain.full({ 2 }, 10, CUDA))
         kept[i] = w.grad
      end
      assert_graph(add)
      assert.same({ 11, 12, 13, 14, 15 }, grain.stack(kept)[{ {}, 2 }]:totable())
   end)

   it("draws fresh random numbers, and follows a new seed", function()
      local function drop(x)
         return grain.dropout(x, 0.5)
      end
      local compiled, draws = grain.compile(drop), {}
      for i, fn in ipairs({ drop, compiled, compiled }) do
         grain.seed(2)
         draws[i] = {}
         for j = 1, 4 do
            draws[i][j] = fn(grain.ones(32, CUDA)):totable()
         end
      end
      assert_graph(compiled)
      assert.same({ draws[1], draws[1] }, { draws[2], draws[3] })
      assert.not_same(draws[3][3], draws[3][4])
   end)

   it("is traced anew when the model moves", function()
      local step, model = trainer("Adam", {})
      local expected = gpu.train(trainer("Adam"), "cuda", 1, 9)
      for i, device in ipairs({ "cuda", "cpu", "cuda" }) do
         model:to(device)
         assert.close(expected:narrow(1, 3 * i - 2, 3), gpu.train(step, device, 3 * i - 2, 3 * i), 1e-4)
      end
   end)

   it("gives way to single launches when a plan mixes devices", function()
      local pick = grain.compile(function(x, index)
         local scaled = (x + 1):to("cuda") * grain.tensor({ 1, 10, 100 }, CUDA)
         return scaled:index_select(1, index):to("cpu") - 1
      end)
      for i = 1, 3 do
         assert.equal(
            (i + 1) * 10 ^ (i - 1) - 1,
            pick(grain.full({ 3 }, i), grain.full({ 1 }, i - 1, CUDA)):item()
         )
      end
      assert.matches("launch by launch, since it mixes devices", tostring(pick), 1, true)
      assert.raises("to: an earlier op on cuda:0: index 3", pick, grain.ones(3), grain.full({ 1 }, 3, CUDA))
      assert.equal(1, pick(grain.ones(3), grain.zeros(1, CUDA)):item())
   end)

   it("cannot wait for its GPU", function()
      assert.raises("a compiled function cannot wait for a GPU", grain.compile(grain.cuda.synchronize))
   end)
end)

describe("a symbol bound to a GPU", function()
   it("has the CPU's outputs and gradients, call after call", function()
      local x, w = grain.symbol.variable("x"), grain.symbol.variable("w")
      local loss, results = ((x:matmul(w) - grain.tensor({ 1, 2 })) ^ 2):sum(), {}
      for _, device in ipairs({ "cpu", "cuda" }) do
         local executor = loss:bind(device, { x = gpu.batch(1, "cpu"), w = grain.arange(8):view(4, 2) / 8 })
         results[device] = {}
         for i = 1, 5 do
            local output = executor:forward({ x = gpu.batch(i, "cpu") }, { train = true })[1]
            executor:backward()
            executor.inputs.w:sub_(executor.grads.w * 0.01)
            results[device][i] = { output:item(), executor.grads.w:totable() }
         end
      end
      assert.close(results.cpu, results.cuda, 1e-4)
   end)
end)
