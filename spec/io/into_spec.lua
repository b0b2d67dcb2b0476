local grain = require "grain"
local system = require "spec.support.system"
local values = require "spec.support.values"
local chain = grain.chain

--- The least that an optimizer, a schedule or a loader does.
local Counter = { __name = "Counter" }
Counter.__state = {
   get = function(counter)
      return { count = counter.count }
   end,
   prepare = function(counter, stored)
      assert(stored.count:item() >= 0, "a count cannot be negative")
      return function()
         counter.count = stored.count
      end
   end,
}

local function counter(count)
   return setmetatable({ count = grain.tensor(count) }, Counter)
end

describe("loading into", function()
   local path
   before_each(function()
      path = system.folder() .. "/state.h5"
   end)

   it("fills the chains, objects, tensors and plain values of a table, and ignores the rest", function()
      local saved =
         { model = chain.Linear(2, 2), parts = { counter(5), grain.ones(2) }, epoch = 3, log = { 1 } }
      saved.unwanted = "left"
      grain.save(saved, path)
      local x = grain.zeros(2, { dtype = "float64" })
      local state = { model = chain.Linear(2, 2), parts = { counter(0), x }, epoch = 0, log = {} }
      assert.same({ {}, {} }, { grain.load(path, { into = state }) })
      assert.close(saved.model:flat_parameters(), state.model:flat_parameters(), 0)
      assert.same(
         { 5, { 1, 1 }, 3, { 1 } },
         { state.parts[1].count:item(), x:totable(), state.epoch, state.log, state.unwanted }
      )
   end)

   it("changes nothing when any part is refused", function()
      grain.save({ a = chain.Linear(300, 300), b = 1, c = grain.ones(2), z = counter(-1) }, path)
      local state = { a = chain.Linear(300, 300), b = 0, c = grain.zeros(2), z = counter(0) }
      local before = state.a:flat_parameters()
      local function refused(message, z)
         state.z = z
         assert.raises(message, grain.load, path, { into = state })
         assert.is_true(before:equal(state.a:flat_parameters()))
         assert.same({ 0, { 0, 0 } }, { state.b, state.c:totable() })
      end
      refused("a count cannot be negative", counter(0))
      refused("z: it holds a table, not a tensor", grain.ones(1))
      refused("z: it lacks weight, bias; this chain has no count", chain.Linear(1, 1))
      refused("z.count: it has shape scalar there but 1 here", { count = grain.ones(1) })
      refused("it lacks z.other", { other = counter(0) })
      refused("z: nothing can be loaded into a function", print)
   end)

   it("returns what is missing and unexpected, unless strict", function()
      grain.save({ model = { weight = grain.ones(1, 1), note = "text" } }, path)
      local state = { model = chain.Linear(1, 1), optimizer = counter(0) }
      assert.same(
         { { "model.bias", "optimizer" }, { "model.note" } },
         { grain.load(path, { into = state, strict = false }) }
      )
      assert.equal(1, state.model.weight:item())
   end)

   it("takes a chain's tensors from nested tables, renamed or dropped", function()
      local model = values.model()
      grain.save({ dense = { weight = grain.ones(2, 3), bias = grain.ones(3) }, step = 1 }, path)
      model:load(path, {
         rename = function(name)
            return name ~= "step" and name:gsub("dense", "fc1")
         end,
      })
      assert.close(grain.ones(9), model:flat_parameters(), 0)
      assert.raises("both named 'same'", model.load, model, path, {
         rename = function()
            return "same"
         end,
      })
   end)

   it("takes back what a plain load gave", function()
      local model = values.model()
      grain.save(grain.deserialize(grain.serialize(model)), path)
      model:reset_parameters():load(path)
      assert.close(grain.arange(9) / 4, model:flat_parameters(), 0)
   end)

   it("converts layouts, by default for safetensors only", function()
      local model = chain.Sequential({ chain.Linear(2, 2, { bias = false }) })
      local other, exchanged = model:clone(), path:gsub("h5$", "SafeTensors")
      model:save(path, { layout = "torch", rename = string.upper })
      model:save(exchanged)
      values.assert_same({ ["0.WEIGHT"] = model[1].weight:t() }, grain.load(path))
      values.assert_same({ ["0.weight"] = model[1].weight:t() }, grain.load(exchanged))
      other:reset_parameters():load(path, { layout = "torch", rename = string.lower })
      assert.close(model[1].weight, other[1].weight, 0)
      os.rename(exchanged, path)
      other:reset_parameters():load(path)
      assert.close(model[1].weight, other[1].weight, 0)
      assert.raises("it lacks 1.weight", other.load, other, path, { layout = "grain" })
   end)

   it("keeps the XOR model's loss through a string", function()
      local function network()
         return chain.Sequential({ chain.Linear(2, 8), grain.tanh, chain.Linear(8, 1) })
      end
      local x, y =
         grain.tensor({ { 0, 0 }, { 0, 1 }, { 1, 0 }, { 1, 1 } }),
         grain.tensor({ { 0 }, { 1 }, { 1 }, { 0 } })
      grain.seed(1)
      local model, fresh = network(), network()
      local opt = grain.optim.Adam(model, { lr = 0.05 })
      for _ = 1, 200 do
         opt:zero_grad()
         grain.mse_loss(model(x), y):backward()
         opt:step()
      end
      grain.deserialize(grain.serialize(model), { into = fresh })
      assert.equal(grain.mse_loss(model(x), y):item(), grain.mse_loss(fresh(x), y):item())
      assert.is_true(grain.mse_loss(fresh(x), y):item() < 0.01)
   end)

   it("takes no second copy of a large model", function()
      local output = system.run(system.lua(([[
         local model = grain.Chain()
         model.weight = grain.parameter(grain.ones(2048, 2048))
         local before = grain.memory().peak_bytes
         model:save(%q)
         model:load(%q)
         print(grain.memory().peak_bytes - before)]]):format(path, path)))
      assert.equal("0\n", output)
   end)

   it("outdates a graph that used the old values", function()
      local model, x = chain.Linear(300, 300, { bias = false }), grain.ones(1, 300, { requires_grad = true })
      model:save(path)
      local loss = model(x):sum()
      model:load(path)
      assert.raises("in place", loss.backward, loss)
   end)

   it("finishes before it lets Ctrl-C through", function()
      local C = require "grain.ffi.library"
      local interrupting = setmetatable({}, {
         __state = {
            prepare = function()
               return C.gr_interrupt
            end,
         },
      })
      local state = { a = grain.zeros(1), b = interrupting, c = grain.zeros(1) }
      grain.save({ a = grain.ones(1), b = {}, c = grain.ones(1) }, path)
      assert.raises("interrupted", grain.load, path, { into = state })
      assert.same({ 1, 1 }, { state.a:item(), state.c:item() })
   end)

   it("checks its options", function()
      local model = values.model()
      model:save(path)
      assert.raises("did you mean 'strict'", model.load, model, path, { strikt = false })
      assert.raises("'into' must be a chain", grain.load, path, { into = 1 })
      assert.raises("'into' is an option of grain.load", model.load, model, path, { into = model })
      assert.raises("'layout' must be one of", model.save, model, path, { layout = "keras" })
      assert.raises("'path' must be a path, not a Chain", grain.save, path, model)
   end)
end)
