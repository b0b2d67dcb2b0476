-- What saves launches on CUDA: fused chains, absorbed and batched casts, and kernels over lists of tensors.

local entries = require "grain.core.entries"
local gpu = require "spec.support.gpu"
local grain = require "grain"

if not gpu.wanted then
   return
end

local chain, optim = grain.chain, grain.optim

before_each(function()
   grain.seed(1)
end)

describe("a compiled chain of elementwise ops on CUDA", function()
   local function formula(x, row, column)
      local inner = (x * row + column):clamp(-1, 2)
      local flag = inner:gt(0.5)
      local wide = grain.where(flag, inner:sin(), inner:leaky_relu(0.3)):to("float32")
      return wide * 1.001 - x, flag, inner
   end

   for _, dtype in ipairs({ "float32", "bfloat16", "float16" }) do
      it("rounds as its ops do one by one, in " .. dtype, function()
         local compiled = grain.compile(formula)
         for _, shape in ipairs({ { 3, 5 }, { 9, 64 }, { 2, 301 } }) do
            for call = 1, 4 do
               local x =
                  grain.randn(shape[1], shape[2] + 1):to(dtype, "cuda"):narrow(2, call % 2 + 1, shape[2])
               local row, column =
                  grain.randn(shape[2]):to(dtype, "cuda"), grain.randn(shape[1], 1):to(dtype, "cuda")
               assert.close({ formula(x, row, column) }, { compiled(x, row, column) }, 0)
            end
         end
         assert.matches("fused", tostring(compiled))
      end)
   end
end)

describe("a compiled step in mixed precision on CUDA", function()
   local Block = grain.Chain:extend("Block")
   function Block:init()
      self.conv, self.norm = chain.Conv2d(8, 8, 3, { padding = 1, bias = false }), chain.BatchNorm(8)
   end
   function Block:forward(x)
      return (self.norm(self.conv(x)) + x):relu()
   end

   local MODELS = {
      transformer = function()
         local layers =
            { chain.Embedding(7, 8), chain.TransformerBlock(8, 1), chain.Flatten(), chain.Linear(32, 3) }
         return layers, grain.randint(0, 7, { 6, 4 })
      end,
      ["residual network"] = function()
         local stem =
            { chain.Conv2d(2, 8, 1, { bias = false }), chain.BatchNorm(8), grain.relu, chain.MaxPool(2) }
         return { chain.Sequential(stem), Block(), Block(), chain.Flatten(), chain.Linear(32, 3) },
            grain.randn(6, 2, 4, 4)
      end,
   }

   local function train(make, adapt)
      grain.seed(1)
      local layers, x = make()
      local model, labels = chain.Sequential(layers):to("cuda"), grain.randint(0, 3, { 6 }):to("cuda")
      local optimizer, results = optim.SGD(model, { lr = 0.05 }), {}
      local step = adapt(function(inputs)
         optimizer:zero_grad()
         local loss = grain.autocast("bfloat16", function()
            return grain.cross_entropy(model(inputs), labels)
         end)
         loss:backward()
         optimizer:step()
         return loss
      end)
      for i = 1, 4 do
         results[i] = step(x:to("cuda")):item()
      end
      return { results, model:flat_gradients(), model:flat_parameters() }
   end

   for name, make in entries(MODELS) do
      it("has the eager step's numbers for a " .. name, function()
         local eager = train(make, function(step)
            return step
         end)
         assert.is_true(eager[1][4] < eager[1][1])
         assert.close(eager, train(make, grain.compile), 1e-6)
      end)
   end
end)

describe("the kernels over a list of gradients", function()
   --- More than one launch takes: some are empty, and one has several chunks.
   local function parameters(device, scale)
      grain.seed(2)
      local list, values = {}, grain.randn(40000):to(device)
      for i = 1, 520 do
         list[i] = grain.parameter(values:narrow(1, i, i == 7 and 33000 or i % 3):clone())
         list[i].grad = list[i]:detach() * scale
      end
      return list
   end

   it("clip as the CPU does, whatever their size", function()
      for _, scale in ipairs({ 1, 1e30, 1e-30 }) do
         local results = {}
         for i, device in ipairs({ "cpu", "cuda" }) do
            local list = parameters(device, scale)
            results[i] =
               { optim.clip_grad_norm(list, scale) / scale, list[7].grad / scale, list[520].grad / scale }
         end
         gpu.assert_near(results[1], results[2], 1e-6)
      end
   end)

   it("update every parameter, or name the one whose gradient is not finite", function()
      local list = parameters("cuda", 1)
      local optimizer = optim.SGD(list, { lr = 1 })
      list[7].grad[32999] = math.huge
      assert.raises("the gradient of parameter 7 is infinite", function()
         optimizer:step()
         grain.cuda.synchronize()
      end)
      list[7].grad[32999] = list[7]:item(32999)
      optimizer:step()
      assert.equal(0, grain.cat(list):abs():max():item())
   end)

   if gpu.emulated then
      it("are one launch each", function()
         local counts = gpu.launches(
            [[local list = {}
            for i = 1, 100 do
               list[i] = grain.parameter(grain.ones(i, 3):to("cuda"))
               list[i].grad = grain.ones_like(list[i])
            end
            local optimizer = grain.optim.AdamW(list)
            optimizer:step()]],
            "grain.optim.clip_grad_norm(list, 1) optimizer:step()"
         )
         -- The other launch of the update counts each parameter's steps.
         assert.same(
            { 1, 1, 1, 2 },
            { counts.joint_norm, counts.scale_each, counts.finite_gradients, counts.adam_update }
         )
      end)
   end
end)
