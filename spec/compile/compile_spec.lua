-- A compiled function must have the effect of the eager one.

local grain = require "grain"
local same_as_eager = require "spec.support.same_as_eager"
local small = require "spec.support.small_model"
local system = require "spec.support.system"
local chain, optim = grain.chain, grain.optim
local batch, network, trainer = small.batch, small.network, small.trainer

--- Trains for 12 steps, calling `between` before each.
local function training(traces, between)
   same_as_eager(traces, function(wrap, note)
      local model = network()
      local opt = optim.Adam(model, { lr = 0.01, eps = 1e-3 })
      local step = wrap(trainer(model, opt))
      for i = 1, 12 do
         note(step(batch(between(i, model, opt))))
         note(model:flat_parameters(), model[1].weight.grad, model[2].running_mean, model[2].running_var)
      end
   end)
end

describe("#kernels compile follows eager with", function()
   it("dropout masks, Adam's step count, batch-norm statistics and clipping", function()
      training(1, function() end)
   end)

   it("a changed learning rate", function()
      training(1, function(i, _, opt)
         opt.lr = 0.1 / i
      end)
   end)

   it("train and eval", function()
      training(2, function(i, model)
         model:train(i % 3 ~= 0)
      end)
   end)

   it("freezing, of a chain or of one parameter", function()
      training(4, function(i, model)
         if i == 4 then
            model[1]:freeze()
         elseif i == 7 then
            model[1]:unfreeze()
         elseif i == 10 then
            model[5].weight.requires_grad = false
         end
      end)
   end)

   it("a smaller last batch", function()
      training(2, function(i)
         return i % 4 == 0 and 3 or 8
      end)
   end)

   it("load and set_flat_parameters between calls", function()
      local path = system.folder() .. "/model.h5"
      training(1, function(i, model)
         if i == 3 then
            model:save(path)
         elseif i == 6 then
            model:load(path)
         elseif i == 9 then
            model:set_flat_parameters(model:flat_parameters() / 2)
         end
      end)
   end)

   it("gradient accumulation over several calls, and gradients that the caller keeps", function()
      same_as_eager(2, function(wrap, note)
         local model, kept = network(), {}
         local opt = optim.SGD(model, { lr = 0.1, momentum = 0.9 })
         local add = wrap(function(x, y)
            grain.cross_entropy(model(x), y):backward()
         end)
         for i = 1, 12 do
            add(batch())
            note(model[1].weight.grad)
            if i % 3 == 0 then
               kept[#kept + 1] = model[5].weight.grad
               opt:step()
               opt:zero_grad()
            end
         end
         note(model:flat_parameters(), unpack(kept))
      end)
   end)

   it("tied weights, tied between calls too, and a change of dtype", function()
      same_as_eager(3, function(wrap, note)
         local model = chain.Sequential({ chain.Linear(4, 4), grain.tanh, chain.Linear(4, 4) })
         local step = wrap(function(x)
            model:zero_grad()
            model(x):sum():backward()
         end)
         for i = 1, 9 do
            if i == 4 then
               chain.tie(model[3], "weight", model[1], "weight", { transpose = true })
            elseif i == 7 then
               model:to("float64")
            end
            step((batch()))
            note(model:flat_gradients())
         end
      end)
   end)

   it("in-place ops and views, on arguments, captured tensors and constants", function()
      same_as_eager(1, function(wrap, note)
         local total, data = grain.zeros(2, 4), grain.randn(12, 4)
         local step = wrap(function(x)
            local before, constant = total[1] * 1, grain.tensor({ 1, 2, 3, 4 })
            constant:mul_(x[1])
            total[1]:add_(constant)
            x[2] = total[1] - before
            total[{ 2, { 2, 4 } }] = total[{ 2, { 1, 3 } }] + x:sum()
            return total, x[2]
         end)
         for i = 1, 11, 2 do
            note(step(data:narrow(1, i, 2)))
         end
         note(data, total)
      end)
   end)

   it("arguments that alias each other, or what the function captures", function()
      same_as_eager(6, function(wrap, note)
         local a, b, captured = grain.randn(4), grain.randn(4), grain.randn(4)
         local step = wrap(function(x, y)
            x:add_(1)
            return x * y + captured
         end)
         for _ = 1, 3 do
            note(step(a, b), step(a, a), step(captured, b), step(b, captured), step(b, a))
         end
      end)
   end)

   it("state passed in and returned, and kept results", function()
      same_as_eager(2, function(wrap, note)
         local cell, results, state = chain.Linear(4, 4), {}, nil
         local step = wrap(function(x, carried)
            local h = cell(x + (carried and carried.h or 0)):tanh()
            return h:sum(), grain.detach({ h = h, more = { h[1], "word" } })
         end)
         for i = 1, 6 do
            results[i], state = step(batch(), state)
            results[6 + i] = state.more[1]
            assert.equal("word", state.more[2])
         end
         note(unpack(results, 1, 12))
      end)
   end)

   it("arguments that require gradients, and second derivatives", function()
      same_as_eager(2, function(wrap, note)
         local step = wrap(function(x)
            grain.grad((x ^ 3):sum(), x, { create_graph = true }):square():sum():backward()
         end)
         for _ = 1, 3 do
            local x = grain.randn({ 3 }, { requires_grad = true })
            step(x)
            step(x)
            note(x.grad)
         end
      end)
   end)

   it("custom ops", function()
      same_as_eager(1, function(wrap, note)
         local reverse = grain.custom_op({
            name = "reverse",
            forward = function(_, x)
               return x * 1
            end,
            backward = function(_, gy)
               return -2 * gy
            end,
         })
         local model = chain.Sequential({ chain.Linear(4, 8), reverse, chain.Linear(8, 3) })
         local step = wrap(trainer(model, optim.SGD(model, { lr = 0.1 })))
         for _ = 1, 5 do
            note(step(batch()), model:flat_parameters())
         end
      end)
   end)

   it("two optimizers, and an error in mid-replay", function()
      same_as_eager(1, function(wrap, note)
         local first, second = network(), network()
         local one, two =
            trainer(first, optim.Adam(first, { eps = 1e-3 })),
            trainer(second, optim.SGD(second, { lr = 0.1 }))
         local step = wrap(function(x, y, z)
            return one(x, y) + two(x, z)
         end)
         for i = 1, 8 do
            local x, y = batch()
            local z = y:clone()
            if i % 3 == 0 then
               z[5] = 3
               assert.raises("cross_entropy: label 3 at position 5 is outside 0..2", step, x, y, z)
            else
               note(step(x, y, z))
            end
            note(
               first:flat_parameters(),
               second:flat_parameters(),
               second[2].running_mean,
               first[1].bias.grad,
               second[1].bias.grad
            )
         end
      end)
   end)

   it("upvalues, fields of tables, other arguments and modes that change between calls", function()
      same_as_eager(7, function(wrap, note)
         local scale, config, w = 1, { shift = { by = 0 } }, grain.randn({ 2 }, { requires_grad = true })
         local function shifted(x)
            return x + config.shift.by
         end
         local step = wrap(function(power)
            return shifted(w * scale) ^ power
         end)
         for _, change in ipairs({
            function() end,
            function()
               scale = 2
            end,
            function()
               config.shift.by = 1
            end,
            function()
               w = grain.ones(2)
            end,
         }) do
            change()
            note(step(2), step(2), step(2).requires_grad)
         end
         note(step(3), grain.no_grad(step, 3))
      end)
   end)

   it("modules, classes, objects, hooks and custom ops that change between calls", function()
      same_as_eager(6, function(wrap, note)
         local module, object, hooked, reversed =
            { k = 1 }, setmetatable({ k = 1 }, { __name = "Object" }), 1, 1
         package.loaded.settings_of_a_user = module
         local Scaled = grain.Chain:extend("Scaled")
         Scaled.k = 1
         function Scaled:forward(x)
            return x * self.k * module.k * object.k
         end
         local model, w = Scaled:extend("Child")(), grain.ones({ 1 }, { requires_grad = true })
         model:on_forward(function(_, _, y)
            return y * hooked
         end)
         local reverse = grain.custom_op({
            name = "reverse",
            forward = function(_, x)
               return x
            end,
            backward = function(_, gy)
               return -reversed * gy
            end,
         })
         local step = wrap(function()
            return grain.grad(model(reverse(w)), w)
         end)
         for _, change in ipairs({
            function() end,
            function()
               module.k = 2
            end,
            function()
               object.k = 3
            end,
            function()
               Scaled.k = 5
            end,
            function()
               hooked = 7
            end,
            function()
               reversed = 11
            end,
         }) do
            change()
            note(step(), step())
         end
         package.loaded.settings_of_a_user = nil
      end)
   end)

   it("freezing around each call or inside it, and slices of a tensor whose shape it reads", function()
      same_as_eager(4, function(wrap, note)
         local maker, critic, data = chain.Linear(4, 4), network(), grain.randn(40, 4)
         local outside = wrap(function(x)
            maker:zero_grad()
            critic(maker(x) / data.shape[1]):sum():backward()
         end)
         local inside = wrap(function(x)
            critic:freeze()
            outside(x)
         end)
         for i = 1, 10 do
            critic:freeze()
            outside(data:narrow(1, i, 8))
            note(maker.weight.grad)
            critic:unfreeze()
            inside(data:narrow(1, 2 * i, 8))
            note(maker.weight.grad, critic[1].weight.requires_grad, critic[4].training)
            critic:unfreeze()
         end
      end)
   end)

   it("a function that switches modes itself, and one compiled inside another", function()
      same_as_eager(3, function(wrap, note)
         local model = network()
         local inner = wrap(model)
         local step = wrap(function(x)
            local y = inner(x)
            model:eval()
            return y
         end)
         for i = 1, 6 do
            note(step((batch())), model[4].training)
            model:train(i % 3 ~= 0)
         end
      end)
   end)
end)
