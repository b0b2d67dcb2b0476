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

   it("fills the caller's own table, even a list of numbers", function()
      local counters = { 0, 0, epoch = 0 }
      grain.deserialize(grain.serialize({ 7, 8, epoch = 3 }), { into = counters })
      assert.same({ 7, 8, epoch = 3 }, counters)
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
      refused(path .. ": z: a count cannot be negative", counter(0))
      refused("z: it holds a table, not a tensor", grain.ones(1))
      refused("z: it lacks weight, bias; this chain has no count", chain.Linear(1, 1))
      refused("z.count: it has shape scalar there but 1 here", { count = grain.ones(1) })
      refused("it lacks z.other", { other = counter(0) })
      refused("z: nothing can be loaded into a function", print)
   end)

   it("refuses a view that cannot take the values, before it changes the rest", function()
      local state = { a = grain.zeros(2), b = grain.zeros(1):expand(2) }
      grain.save({ a = grain.ones(2), b = grain.ones(2) }, path)
      assert.raises(
         "b: it cannot go into a view whose elements share memory",
         grain.load,
         path,
         { into = state }
      )
      assert.same({ 0, 0 }, state.a:totable())
   end)

   it("converts to integers and booleans only what they can hold", function()
      for _, size in ipairs({ 1, 2 ^ 16 }) do -- the larger is read straight into its place
         local function load(value, stored_dtype, dtype)
            local x = grain.zeros(size, { dtype = dtype })
            grain.save(grain.full({ size }, value, { dtype = stored_dtype }), path)
            grain.load(path, { into = x })
            return x[-1]:item()
         end
         assert.same({ 255, true }, { load(255, "float32", "uint8"), load(1, "int64", "bool") })
         assert.raises(
            "it has float32 values there that int64 cannot hold here",
            load,
            0.5,
            "float32",
            "int64"
         )
         assert.raises("that int32 cannot hold", load, 0 / 0, "float32", "int32")
         assert.raises("that uint8 cannot hold", load, -1, "int8", "uint8")
         assert.raises("that bool cannot hold", load, 2, "int64", "bool")
      end
   end)

   it("does not drop one of two values for a tied parameter in silence", function()
      local function pair(is_tied)
         local model = chain.Sequential({ chain.Linear(2, 3), chain.Linear(3, 2) })
         if is_tied then
            chain.tie(model[2], "weight", model[1], "weight", { transpose = true })
         end
         return model
      end
      local source, model = pair(false), pair(true)
      source:save(path)
      assert.raises("1.weight and 2.weight are tied in this chain but differ there", model.load, model, path)
      assert.same({ {}, { "2.weight" } }, { model:load(path, { strict = false }) })
      assert.close(source[1].weight, model[1].weight, 0)
      model[1].weight:detach()[1]:fill_(0 / 0)
      source:copy_(model):save(path)
      assert.same({ {}, {} }, { pair(true):load(path) })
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

   it("replaces plain tables of any depth, and fills others only as deep as can be saved", function()
      local function nested(depth, value)
         for _ = 1, depth do
            value = { a = value }
         end
         return value
      end
      local loop, state = {}, nested(20000, 1)
      loop.a = loop
      local bytes = grain.serialize(loop)
      grain.deserialize(bytes, { into = state })
      assert.is_true(state.a.a == state.a)
      assert.raises(
         "nested more than 200 deep",
         grain.deserialize,
         bytes,
         { into = nested(201, grain.ones(1)) }
      )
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

   it("says that a message has grain's names for a file with PyTorch's", function()
      local exchanged, model = path .. ".safetensors", chain.Sequential({ chain.Linear(4, 9) })
      chain.Sequential({ chain.Linear(4, 8) }):save(exchanged)
      assert.raises("(converted from PyTorch's layout): 1.weight has shape 4x8", model.load, model, exchanged)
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

   it("finishes before it lets Ctrl-C through, however often that comes", function()
      local C, raised = require "grain.ffi.library", false
      local function committing(commit)
         return setmetatable({}, {
            __state = {
               prepare = function()
                  return commit
               end,
            },
         })
      end
      local function as_plain_luajit_does()
         raised = not raised
         assert(not raised, "interrupted!")
      end
      local x, layer = grain.zeros(1), chain.Linear(1, 1)
      local state = {
         committing(C.gr_interrupt),
         x,
         committing(as_plain_luajit_does),
         committing(C.gr_interrupt),
         layer,
      }
      grain.save({ {}, grain.ones(1), {}, {}, { weight = grain.ones(1, 1), bias = grain.ones(1) } }, path)
      assert.raises("interrupted", grain.load, path, { into = state })
      assert.same({ 1, 1, 1 }, { x:item(), layer.weight:item(), layer.bias:item() })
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
