-- What compile raises for, since a replay would differ from an eager call.

local grain = require "grain"
local small = require "spec.support.small_model"
local chain, optim = grain.chain, grain.optim
local batch, network, trainer = small.batch, small.network, small.trainer

describe("compile refuses", function()
   local x = grain.ones(2)
   local function refuses(text, fn, ...)
      assert.raises(text, grain.compile(fn), ...)
      assert.equal(2, x:sum():item())
   end

   it("what only the first call would do", function()
      local count, losses, model = 0, {}, chain.Linear(2, 2)
      refuses("cannot read a tensor's values", function()
         return x:sum():item()
      end)
      refuses("cannot read a tensor's values", function()
         return x[x:gt(0)]
      end)
      refuses("changes 'count'", function()
         count = count + 1
      end)
      refuses("changes 'losses'", function()
         losses[#losses + 1] = x * 2
      end)
      refuses("changes 'Linear'", function()
         model.last = x * 2
      end)
      refuses("changes 'an argument'", function(state)
         state.h = state.h * 2
      end, { h = x })
      refuses("cannot call math.random", function()
         return x * math.random()
      end)
      local opt = optim.SGD(model)
      local schedule = optim.StepLR(opt, 5)
      refuses("cannot set an optimizer's options", function()
         opt.lr = 0.5
      end)
      refuses("cannot read an optimizer's options", function()
         return x * opt.lr
      end)
      refuses("cannot step a schedule", function()
         schedule:step()
      end)
      refuses("cannot take batches", grain.data.loader({ x }):batches())
      refuses("an argument's requires_grad", function(y)
         y.requires_grad = true
      end, x)
      refuses("cannot set the seed", function()
         grain.seed(1)
      end)
      refuses("cannot make a tensor to keep", function()
         return chain.Linear(2, 2)(x)
      end)
      refuses("yield", function()
         coroutine.yield()
      end)
      assert.raises("freed", losses[1].sum, losses[1])
   end)

   it("gradients across its edge", function()
      local w = grain.ones({ 2 }, { requires_grad = true })
      local double = grain.compile(function()
         return w * 2
      end)
      for _ = 1, 2 do
         local loss = (double() + w):sum()
         assert.raises("gradients do not pass through a compiled function", loss.backward, loss)
         assert.is_nil(w.grad)
      end
      refuses("ops that ran before the call", function(h)
         h:sum():backward()
      end, w * 2)
   end)

   it("with check = true, a replay that a new trace contradicts", function()
      local model = network()
      local step = grain.compile(trainer(model, optim.Adam(model)), { check = true })
      for _ = 1, 3 do
         assert.is_true(step(batch()):item() > 0)
      end
      local scale, total = 1, grain.zeros(1)
      -- A planted fault: no plan notices a change to the Lua state.
      local Snapshot = require "grain.compile.snapshot"
      local changed = Snapshot.changed
      Snapshot.changed = function() end
      finally(function()
         Snapshot.changed = changed
      end)
      for text, fn in pairs({
         ["a result differs"] = function()
            return x * scale
         end,
         ["a tensor that it writes differs"] = function()
            total:add_(scale)
         end,
      }) do
         local checked = grain.compile(fn, { check = true })
         checked()
         scale = scale + 1
         assert.raises(text, checked)
      end
   end)
end)
