-- When an optimizer makes state, what it keeps for half precision, and what it refuses to update with.

local grain = require "grain"

local chain, optim = grain.chain, grain.optim

local KINDS = {
   "SGD",
   "Adam",
   "AdamW",
   "Adamax",
   "Adagrad",
   "Adadelta",
   "RMSprop",
   "RAdam",
   "NAdam",
   "Lion",
   "Adafactor",
}

local function stepper(opt, loss)
   return function()
      return opt:step(function()
         opt:zero_grad()
         local value = loss()
         value:backward()
         return value
      end)
   end
end

describe("#kernels a gradient that is not finite", function()
   it("changes no parameter of any group, in any dtype and at any place", function()
      for _, dtype in ipairs({ "float16", "bfloat16", "float32", "float64" }) do
         for bad, word in pairs({ [math.huge] = "infinite", [-math.huge] = "infinite", [0] = "NaN" }) do
            for _, place in ipairs({ 1, 40001, 70001 }) do
               local a, b = grain.parameter(grain.ones(3)), grain.parameter(grain.ones(70001):to(dtype))
               local opt = optim.Adam({ { params = a }, { params = b } })
               a.grad, b.grad = grain.ones(3), grain.full_like(b, -60000)
               b.grad[place] = bad == 0 and 0 / 0 or bad
               assert.raises("the gradient of parameter 2 is " .. word, opt.step, opt)
               assert.is_true(a:eq(1):all():item() and b:eq(1):all():item())
               b.grad[place] = 0
               opt:step()
               assert.close(0.999, a[1])
            end
         end
      end
   end)

   it("stops a replay, and LBFGS", function()
      local p, scale = grain.parameter(grain.ones(2)), grain.ones(1)
      local function loss()
         return (p * scale):sum()
      end
      local step = grain.compile(stepper(optim.SGD(p, { lr = 0.25 }), loss))
      step()
      scale:fill_(0 / 0)
      assert.raises("the gradient of parameter 1 is NaN", step)
      assert.raises("the gradient of parameter 1 is NaN", stepper(optim.LBFGS(p), loss))
      assert.close({ 0.75, 0.75 }, p)
   end)
end)

describe("a half-precision weight", function()
   for _, name in ipairs({ "LBFGS", unpack(KINDS) }) do
      it("follows the float32 one under " .. name .. ", through a save and a load", function()
         local weights = {}
         for i, dtype in ipairs({ "float32", "bfloat16" }) do
            local p = grain.parameter(grain.ones(4):to(dtype))
            local bytes
            for _ = 1, 2 do
               local opt = optim[name](
                  p,
                  { lr = name == "Adadelta" and 0.1 or 1e-4, max_iter = name == "LBFGS" and 1 or nil }
               )
               if bytes then
                  grain.deserialize(bytes, { into = opt })
               end
               local step = stepper(opt, function()
                  return p:to("float32"):sum()
               end)
               for _ = 1, (name == "Adagrad" or name == "RAdam") and 500 or 18 do
                  step()
               end
               bytes = grain.serialize(opt)
            end
            weights[i] = p:detach():to("bfloat16")
         end
         assert.is_true(weights[1]:lt(1):all():item())
         assert.close(weights[1], weights[2], 0)
      end)
   end

   it("goes on from a value that something else wrote", function()
      local p = grain.parameter(grain.ones(1):to("bfloat16"))
      local step = grain.compile(stepper(optim.SGD(p, { lr = 2 ^ -10 }), function()
         return p:sum()
      end))
      step()
      p:detach():zero_()
      step()
      assert.equal(-2 ^ -10, p:item())
   end)
end)

describe("a frozen parameter", function()
   local function new_model()
      grain.seed(1)
      return chain.Sequential({ chain.Linear(300, 300), chain.Linear(300, 1) })
   end
   local x = grain.ones(1, 300)

   it("gets no state, in memory or in a file, whenever it was frozen", function()
      for _, name in ipairs({ "Adam", "LBFGS" }) do
         local model = new_model()
         local opt = optim[name](model, name == "LBFGS" and { max_iter = 2 } or {})
         model[1]:freeze()
         stepper(opt, function()
            return model(x):square():sum()
         end)()
         assert.is_true(#grain.serialize(opt) < 300 * 300)
      end
   end)

   it("starts afresh once it is unfrozen, in a compiled step too", function()
      for _, wrap in ipairs({ assert, grain.compile }) do
         local model = new_model()
         local step = wrap(stepper(optim.Adam(model), function()
            return model(x):sum()
         end))
         model[1]:freeze()
         step()
         local before = model[1].bias:detach():clone()
         model[1]:unfreeze()
         for _ = 1, 3 do
            step()
         end
         -- Adam moves by its rate while the gradient is steady.
         local steady = model[2].weight:abs():flatten():gt(0.05)
         assert.close(0, ((model[1].bias - before):abs()[steady] - 3e-3):abs():max(), 2e-5)
      end
   end)

   it("loses the state that it has when a file without any is loaded", function()
      local p = grain.parameter(grain.zeros(1))
      local opt = optim.SGD(p, { lr = 1, momentum = 0.5 })
      local fresh = grain.serialize(opt)
      p.grad = grain.ones(1)
      opt:step()
      grain.deserialize(fresh, { into = opt })
      opt:step()
      assert.close(-2, p)
   end)
end)
