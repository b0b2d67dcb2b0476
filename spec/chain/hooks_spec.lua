local chains = require "spec.support.chains"
local grain = require "grain"
local members = require "grain.chain.members"
local system = require "spec.support.system"
local upcalls = require "grain.core.upcalls"
local chain, MLP = grain.chain, chains.MLP

describe("on_forward", function()
   local layer, log
   local function logger(word)
      return function()
         log[#log + 1] = word
      end
   end
   before_each(function()
      layer, log = chain.Identity(), {}
   end)

   it("shows the hook a layer, its input and its output", function()
      local model, x, seen = MLP(), grain.randn(2, 3), nil
      model.fc1:on_forward(function(...)
         seen = { ... }
      end)
      model(x)
      assert.equal(model.fc1, seen[1])
      assert.equal(x, seen[2])
      assert.close(x:matmul(model.fc1.weight) + model.fc1.bias, seen[3])
   end)

   it("runs hooks in order until each is removed, once or twice", function()
      local again = logger("a")
      local remove = layer:on_forward(again)
      layer:on_forward(logger("b"))
      layer:on_forward(again)
      layer(1)
      remove()
      remove()
      layer(1)
      assert.equal("ababa", table.concat(log))
   end)

   it("lets a hook remove itself without skipping the next", function()
      local remove
      remove = layer:on_forward(function()
         logger("a")()
         remove()
      end)
      layer:on_forward(logger("b"))
      layer(layer(1))
      assert.equal("abb", table.concat(log))
   end)

   it("replaces the first result with what a hook returns, and keeps the others", function()
      for _ = 1, 2 do
         layer:on_forward(function(_, _, first, _, third)
            return first * third
         end)
      end
      assert.same({ 50, nil, 5 }, { layer(2, nil, 5) })
   end)

   it("is copied by clone, and removed from the original alone", function()
      local remove = layer:on_forward(logger("a"))
      local copy = layer:clone()
      remove()
      copy(layer(1))
      assert.same({ "a" }, log)
   end)

   it("needs a function", function()
      assert.raises("on_forward: 'hook' must be a function, not 3", layer.on_forward, layer, 3)
   end)
end)

describe("what a tracer sees of a chain:", function()
   after_each(function()
      upcalls.tracer = nil
   end)

   it("calls, reads of the mode, and assignments before they are made", function()
      local model, log = chain.Sequential({ chain.Dropout(0.5) }), {}
      upcalls.tracer = {
         reads = function() end,
         called = function(layer)
            log[#log + 1] = getmetatable(layer).__name
         end,
         assigned = function(layer, key, value)
            log[#log + 1] = ("%s %s>%s"):format(key, members.state(layer).fields[key], value)
         end,
      }
      model(grain.ones(1))
      model[1].p = 0.25
      model.training = false
      assert.same({ "Sequential", "Dropout", "Dropout", "p 0.5>0.25", "training nil>false" }, log)
   end)

   it("a version that rises when a call may do something else", function()
      local model, other, path = MLP(), chain.Linear(3, 4), system.folder() .. "/model.h5"
      local layer = model.fc1
      local function rises(fn, ...)
         local before = members.state(layer).version
         fn(...)
         return members.state(layer).version > before
      end
      local assign, remove = getmetatable(layer).__newindex, layer:on_forward(print)
      assert.is_true(rises(remove))
      assert.is_true(rises(layer.on_forward, layer, print))
      assert.is_true(rises(assign, layer, "scale", 2))
      assert.is_true(rises(model.to, model, "float64"))
      assert.is_false(rises(other.to, other, "float64"))
      assert.is_true(rises(chain.tie, layer, "weight", other, "weight"))
      assert.is_true(rises(other.to, other, "float32"))

      model:save(path)
      assert.is_false(rises(assign, layer, "scale", 2))
      assert.is_false(rises(assign, layer, "training", false))
      assert.is_false(rises(remove))
      assert.is_false(rises(model.freeze, model))
      assert.is_false(rises(model.unfreeze, model))
      assert.is_false(rises(model.eval, model))
      assert.is_false(rises(model.train, model))
      assert.is_false(rises(model.load, model, path))
      assert.is_false(rises(model.copy_, model, MLP()))
      assert.is_false(rises(model.reset_parameters, model))
   end)
end)
