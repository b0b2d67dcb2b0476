-- Saving the things around a model, for a loop written by hand.

local grain = require "grain"
local chain, loader, optim = grain.chain, grain.data.loader, grain.optim

describe("the random state", function()
   local function draws()
      local shuffled = loader({ grain.arange(9) }, { batch_size = 9, shuffle = true }):batches()()
      return { grain.rand(3):totable(), math.random(), math.random(1000), shuffled:totable() }
   end

   it("covers tensors, loaders and math.random, and reading it moves none of them", function()
      grain.seed(5)
      local state, first, second = grain.random_state(), draws(), draws()
      grain.seed(5)
      assert.same(first, draws())
      local bytes = grain.serialize(state)
      assert.same(second, draws())
      assert.are_not.same(second, draws())
      grain.deserialize(bytes, { into = state })
      assert.same(second, draws())
   end)

   it("reaches a compiled function", function()
      local noise = grain.compile(function()
         return grain.rand(4)
      end)
      noise()
      local bytes, expected = grain.serialize(grain.random_state()), noise()
      grain.deserialize(bytes, { into = grain.random_state() })
      assert.close(expected, noise(), 0)
   end)

   it("takes nothing else", function()
      local into = { into = grain.random_state() }
      assert.raises("not the state of the random generators", grain.deserialize, grain.serialize({ 1 }), into)
      local short = grain.serialize({ streams = grain.zeros(1, 2) })
      assert.raises("streams has shape 1x2 there but 17x2 here", grain.deserialize, short, into)
   end)
end)

describe("a loader's state", function()
   local function new(size)
      return loader({ grain.arange(10) }, { batch_size = size or 3, shuffle = true })
   end

   local function rest(batches)
      local list = {}
      for batch in batches do
         list[#list + 1] = batch:totable()
      end
      return list
   end

   it("gives the rest of a pass, and then whole passes", function()
      local data, other = new(), new()
      local batches = data:batches()
      batches()
      grain.deserialize(grain.serialize(data), { into = other })
      assert.same(rest(batches), rest(other:batches()))
      assert.equal(4, #rest(other:batches()))
      grain.deserialize(grain.serialize(data), { into = other })
      assert.equal(4, #rest(other:batches()))
   end)

   it("fits only a loader with the same settings", function()
      assert.raises(
         "batch_size was 3, and is now 4",
         grain.deserialize,
         grain.serialize(new()),
         { into = new(4) }
      )
   end)
end)

describe("a schedule's state", function()
   local function new(name, ...)
      local a, b = chain.Linear(1, 1), chain.Linear(1, 1)
      local opt = optim.SGD({ { params = a }, { params = b, lr = 2 } }, { lr = 1, momentum = 0.5 })
      return { optimizer = opt, schedule = optim[name](opt, ...) }
   end

   local function rates(run, steps)
      local list = {}
      for i = 1, steps do
         run.schedule:step(1)
         list[i] = { run.schedule:get_last_lr(), run.optimizer.momentum }
      end
      return list
   end

   for name, arguments in pairs({
      StepLR = { 2 },
      MultiStepLR = { { 1, 5 } },
      ExponentialLR = { 0.5 },
      CosineAnnealingLR = { 9, { warmup = 2 } },
      OneCycleLR = { { 3, 4 }, 9 },
      ReduceLROnPlateau = { "min", 0.5, 2 },
   }) do
      it("resumes " .. name, function()
         local run, other = new(name, unpack(arguments)), new(name, unpack(arguments))
         rates(run, 3)
         grain.deserialize(grain.serialize(run), { into = other })
         assert.same(rates(run, 5), rates(other, 5))
      end)
   end

   it("fits only the same schedule, and then the optimizer is left alone too", function()
      local run, other = new("StepLR", 1), new("StepLR", 2)
      rates(run, 1)
      local bytes = grain.serialize(run)
      assert.raises("step_size was 1, and is now 2", grain.deserialize, bytes, { into = other })
      assert.equal(1, other.optimizer.lr)
      assert.raises(
         "kind was StepLR, and is now ExponentialLR",
         grain.deserialize,
         bytes,
         { into = new("ExponentialLR", 1) }
      )
   end)
end)

it("the XOR model keeps its loss through a string", function()
   local x, y = grain.tensor({ { 0, 0 }, { 0, 1 }, { 1, 0 }, { 1, 1 } }), grain.tensor({ 0, 1, 1, 0 })
   local function new()
      return chain.Sequential({ chain.Linear(2, 8), grain.tanh, chain.Linear(8, 2) })
   end
   grain.seed(1)
   local model, other = new(), new()
   local task = { data = loader({ x, y }, { batch_size = 4 }), loss = grain.cross_entropy }
   local opt = optim.Adam(model, { lr = 0.1 })
   grain.fit(model, { data = task.data, loss = task.loss, optimizer = opt, epochs = 60, progress = false })
   local loss = grain.evaluate(model, task).loss
   assert.is_true(loss < 0.1 and grain.evaluate(other, task).loss > 0.5)
   grain.deserialize(grain.serialize(model), { into = other })
   assert.equal(loss, grain.evaluate(other, task).loss)
end)
