-- What resuming checks, and what may replace a checkpoint.

local grain = require "grain"
local merge = require("grain.core.check").merge
local resumable = require "spec.support.resumable"
local system = require "spec.support.system"

local loader, outcome = grain.data.loader, resumable.outcome

local path, said
local real_stderr = io.stderr

before_each(function()
   path, said = system.folder() .. "/run.h5", io.tmpfile()
   rawset(io, "stderr", said)
end)

after_each(function()
   rawset(io, "stderr", real_stderr)
end)

local function heard()
   said:seek("set")
   return said:read("*a")
end

--- `change(options, model, samples)` may alter the usual training.
local function make(epochs, change)
   local samples
   local model, options = resumable.make(function(_, all)
      samples = all
      return { checkpoint = path, epochs = epochs, validation = loader(all, { batch_size = 30 }) }
   end)
   if change then
      change(options, model, samples)
   end
   return model, options
end

--- An object with `batches`, whose two batches are scaled.
local function own_loader(samples, scale)
   return {
      batches = function()
         local i = 0
         return function()
            i = i + 1
            if i <= 2 then
               return samples[1] * scale + grain.rand(30, 4), samples[2]
            end
         end
      end,
   }
end

--- Each takes a number, and makes a training that behaves otherwise for another; and names the part.
local CHANGES = {
   ["an activation"] = function(k, _, model)
      model[3] = function(x)
         return x:leaky_relu(0.1 * k)
      end
      return "model"
   end,
   ["a loss function"] = function(k, options)
      options.loss = function(output, target)
         return grain.cross_entropy(output, target, { label_smoothing = 0.1 * k })
      end
      return "model"
   end,
   ["a step function"] = function(k, options, model)
      options.loss = nil
      function options.step(x, y)
         return grain.cross_entropy(model(x * k), y)
      end
      return "model"
   end,
   ["noise that only training has"] = function(k, _, model)
      model[3] = function(x)
         return model.training and x + grain.randn(x.shape) * k or x
      end
      return "model"
   end,
   ["a loss that needs gradients and writes to a tensor"] = function(k, options)
      local total = grain.zeros({})
      options.validation = nil
      function options.loss(output, target)
         local loss = grain.cross_entropy(output, target)
         total:add_(loss:detach())
         return loss + k * grain.grad(loss, output, { create_graph = true }):square():sum()
      end
      return "model"
   end,
   ["a model whose loss cannot be tried"] = function(k, options, model)
      function options.loss(...)
         return os.clock() and grain.cross_entropy(...)
      end
      model[3] = function(x)
         return x:tanh() * k
      end
      return "model"
   end,
   ["a layer's option"] = function(k, _, model)
      model[4].p = 0.1 * k
      return "model"
   end,
   ["a random transform"] = function(k, options, _, samples)
      local function transform(x, y)
         return x + grain.randn(x.shape) * 0.1 * k, y
      end
      options.data = loader(samples, { batch_size = 8, shuffle = true, transform = transform })
      return "data"
   end,
   ["one label beyond the first batch"] = function(k, options, _, samples)
      local labels = samples[2]:clone()
      labels[29] = k
      options.data = loader({ samples[1], labels }, { batch_size = 8 })
      return "data"
   end,
   ["the number of samples"] = function(k, options, _, samples)
      options.data = loader({ samples[1][{ { k, 30 } }], samples[2][{ { k, 30 } }] }, { batch_size = 8 })
      return "data"
   end,
   ["an object's samples"] = function(k, options, _, samples)
      local object = {
         size = function()
            return 30
         end,
         get = function(_, i)
            return samples[1][i], samples[2][i]
         end,
      }
      options.data = loader(grain.data.split(object, 10, { seed = k }), { batch_size = 10 })
      return "data"
   end,
   ["a script's own batches"] = function(k, options, _, samples)
      options.data = own_loader(samples, k)
      return "data"
   end,
   ["the validation data"] = function(k, options, _, samples)
      options.validation = own_loader(samples, k)
      return "validation"
   end,
}

describe("resuming", function()
   for name, change in pairs(CHANGES) do
      it("notices a change to " .. name .. ", unless that is allowed", function()
         local part
         local function version(k, epochs)
            return make(epochs, function(...)
               part = change(k, ...)
            end)
         end
         local model, options = version(1, 2)
         options.checkpoint = nil
         local uninterrupted = outcome(model, options)
         grain.fit(version(1, 1))

         local saved = system.read(path)
         model, options = version(2, 2)
         local before = resumable.bits({ model:parameters(), model:buffers() })
         assert.raises(('allow_changes = { "%s" }'):format(part), grain.fit, model, options)
         assert.same(
            { saved, before },
            { system.read(path), resumable.bits({ model:parameters(), model:buffers() }) }
         )

         assert.same(uninterrupted, outcome(version(1, 2)))
         model, options = version(2, 3)
         assert.equal(3, #grain.fit(model, merge(options, { allow_changes = { part } })))
         assert.equal(4, #grain.fit(version(2, 4)))
      end)
   end

   it("passes over rounding", function()
      local function version(epochs, noise)
         return make(epochs, function(options, model, samples)
            options.data = loader({ samples[1] * (1 + noise / 100), samples[2] }, { batch_size = 8 })
            model[3] = function(x)
               return x:relu() * (1 + noise)
            end
         end)
      end
      grain.fit(version(1, 0))
      assert.equal(2, #grain.fit(version(2, 1e-5)))
   end)

   it("passes over rounding that quantised layers magnify, but not over their format", function()
      local function train(format, epochs, noise)
         grain.seed(1)
         local model = grain.quantize(grain.chain.Linear(64, 8), format)
         local offsets = grain.randn(64) * noise
         return grain.fit(model, {
            data = loader({ grain.randn(16, 64), grain.randn(16, 8) }, { batch_size = 16 }),
            step = function(x, y)
               local output = model(x + offsets)
               return grain.mse_loss(output, y), output
            end,
            optimizer = grain.optim.SGD(model),
            epochs = epochs,
            checkpoint = path,
            progress = false,
         })
      end
      train("int8", 1, 0)
      assert.equal(2, #train("int8", 2, 5e-5))
      assert.raises("was Linear(quantized = int8), and is now Linear(quantized = int4)", train, "int4", 3, 0)
   end)

   it("raises for a layer that a callback had changed", function()
      grain.fit(make(1, function(options, model)
         function options.on_epoch()
            model[4].p = 0.5
         end
      end))
      assert.raises(
         "the layer 4 had become Dropout(p = 0.5), and is now Dropout(p = 0.25)",
         grain.fit,
         make(2)
      )
   end)

   it("does not disturb a step that keeps state, in Lua or in tensors", function()
      for _, is_in_place in ipairs({ false, true }) do
         local function train(checkpoint)
            local calls, carried = 0, grain.zeros(1)
            local model, options = make(2)
            options.checkpoint, options.loss, options.validation = checkpoint, nil, nil
            function options.step(x, y)
               calls = calls + 1
               carried = is_in_place and carried:add_(0.1) or carried + 0.1
               return grain.cross_entropy(model(x + carried), y)
            end
            return { outcome(model, options), calls, carried:item() }
         end
         os.remove(path)
         assert.same(train(nil), train(path))
         assert.equal(0, train(path)[2])
      end
   end)

   it("does not disturb a step that takes from a loader, a coroutine or an iterator", function()
      for _, make_source in ipairs({
         function()
            return loader({ grain.arange(40) / 40 }):batches()
         end,
         function()
            return coroutine.wrap(function()
               for i = 1, 40 do
                  coroutine.yield(i / 40)
               end
            end)
         end,
         function()
            local digits = ("0123456789"):rep(4):gmatch("%d")
            return function()
               return digits() / 10
            end
         end,
      }) do
         local function train(checkpoint)
            local source, model, options = make_source(), make(2)
            options.checkpoint, options.loss, options.validation = checkpoint, nil, nil
            function options.step(x, y)
               return grain.cross_entropy(model(x + source()), y)
            end
            return outcome(model, options)
         end
         os.remove(path)
         assert.same(train(nil), train(path))
      end
   end)

   it("lets the same loader go on with the state that it has", function()
      local passes = 0
      local model, options = make(1, function(options, _, samples)
         options.data = {
            batches = function()
               passes = passes + 1
               return own_loader(samples, passes).batches()
            end,
         }
      end)
      grain.fit(model, options)
      assert.equal(2, #grain.fit(model, merge(options, { epochs = 2 })))
      assert.equal(2, passes)
   end)

   it("says that a run has finished", function()
      grain.fit(make(1))
      grain.fit(make(2))
      assert.is_nil(heard():find("finished"))
      assert.equal(2, #grain.fit(make(2)))
      assert.matches("has already finished, so nothing is trained; raise 'epochs'", heard())
   end)

   it("keeps the eval mode that a callback gave a layer", function()
      grain.fit(make(1, function(options, model)
         function options.on_epoch()
            model[2]:eval()
         end
      end))
      local model, options = make(2)
      grain.fit(model, options)
      assert.same({ true, false }, { model[4].training, model[2].training })
   end)
end)

describe("a checkpoint in use", function()
   it("is refused to another training, here or in another process, through a link too", function()
      local link = system.folder() .. "/link.h5"
      system.run(("ln -s %s %s"):format(path, link))
      local other = ("grain.fit(require('spec.support.resumable').make({ checkpoint = %q }))"):format(link)
      local model, options = make(1)
      function options.on_epoch()
         assert.raises("another training is using it", grain.fit, make(2))
         assert.matches("another training is using it", (system.run(system.lua(other))))
      end
      grain.fit(model, options)
      assert.equal(2, #grain.fit(make(2)))
      assert.same({ "run.h5" }, system.list(path:match("^(.*)/")))
   end)

   it("is free again once its training was killed", function()
      local code = [[grain.fit(require("spec.support.resumable").make({ checkpoint = %q, on_step = function()
         os.execute("kill -9 $PPID")
      end }))]]
      assert.is_not.equal(0, select(2, system.run(system.lua(code:format(path)))))
      assert.equal(3, #grain.fit(resumable.make({ checkpoint = path })))
   end)
end)

describe("a checkpoint is not replaced by", function()
   for name, spoil in pairs({
      ["the parameter '5.bias'"] = function(model)
         model[5].bias:detach():fill_(math.huge)
      end,
      ["the buffer '2.running_var'"] = function(model)
         model[2].running_var:fill_(0 / 0)
      end,
      ["the optimizer's state"] = function(model, opt)
         model[5].bias.grad:fill_(1e30)
         opt:step()
      end,
   }) do
      it(name .. " when that is not finite", function()
         grain.fit(make(1))
         local saved, model, options = system.read(path), make(2)
         function options.on_epoch()
            spoil(model, options.optimizer)
         end
         assert.raises(name .. " is NaN or infinite after step 8", grain.fit, model, options)
         assert.equal(saved, system.read(path))
      end)
   end

   it("nothing else, such as a mask that was infinite from the start", function()
      local function with_mask(_, model)
         model[1].mask = grain.buffer(grain.tensor({ 0, -math.huge }))
      end
      grain.fit(make(1, with_mask))
      assert.equal(2, #grain.fit(make(2, with_mask)))
   end)
end)
