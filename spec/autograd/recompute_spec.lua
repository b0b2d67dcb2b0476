-- `grain.recompute`. The oracle is the plain call, which it must match bit for bit.

local grain = require "grain"
local same_as_eager = require "spec.support.same_as_eager"
local small = require "spec.support.small_model"

local chain, recompute = grain.chain, grain.recompute

local function plainly(block, ...)
   return block(...)
end

local function leaf(...)
   return grain.randn({ ... }, { requires_grad = true })
end

--- Plays `script(call)` both ways from one seed, and compares what it returns and the next random draws.
local function same_as_plain(script)
   local outcomes = {}
   for i, call in ipairs({ plainly, recompute }) do
      grain.seed(3)
      outcomes[i] = { script(call) }
      assert.is_true(#outcomes[i] > 0)
      table.insert(outcomes[i], grain.rand(2) + math.random())
   end
   assert.equal(#outcomes[1], #outcomes[2])
   for i, expected in ipairs(outcomes[1]) do
      assert.close(expected, outcomes[2][i], 0)
   end
end

local function live_bytes()
   require("grain.ffi.handles").collect()
   return grain.memory().live_bytes
end

local function tanhs(x)
   for _ = 1, 8 do
      x = x:tanh()
   end
   return x
end

describe("recompute", function()
   it("trains a block whose input needs no gradient, with the same dropout and statistics", function()
      same_as_plain(function(call)
         local model = small.network()
         local first, second = call(model, (small.batch())), call(model, (small.batch()))
         local noise = grain.rand(3);
         (first * second * noise):sum():backward()
         return first, model:flat_gradients(), model[2].running_mean, model[2].running_var
      end)
   end)

   it("serves grain.grad, twice on one graph, and gives second derivatives", function()
      same_as_plain(function(call)
         local model, x = small.network(), leaf(8, 4)
         local y = call(model, x):tanh():sum()
         local weights = grain.grad(y, model[1].weight, { retain_graph = true })
         local slope = grain.grad(y, x, { create_graph = true })
         assert.is_nil(model[1].weight.grad)
         slope:square():sum():backward()
         return weights, slope, x.grad, model[1].weight.grad, model[2].running_mean
      end)
   end)

   it("passes gradients to what the block closes over, and lets the block take gradients", function()
      same_as_plain(function(call)
         local w, x = leaf(3), leaf(3)
         local hidden = w:exp()
         local force = call(function(at)
            return grain.grad((at * hidden):sin():sum(), at, { create_graph = true }):tanh()
         end, x)
         force:sum():backward()
         return force, w.grad, x.grad
      end)
   end)

   it("takes and gives nested tables, holes and other values", function()
      same_as_plain(function(call)
         local a, b = leaf(3), leaf(3)
         local cache = { past = b }
         local out, none, word = call(function(inputs, absent, state, again)
            assert(absent == nil and rawequal(again, inputs[1]))
            state.past = (state.past * inputs[1]):sin()
            return { { state.past:exp() * inputs.scale }, unused = again:exp() }, nil, "word"
         end, { a, scale = 2 }, nil, cache, a)
         assert.same({ [2] = "word" }, { none, word });
         (out[1][1] + cache.past):sum():backward()
         return a.grad, b.grad
      end)
   end)

   it("runs the block once more for each backward, and not at all without gradients", function()
      local runs, x = 0, leaf(2)
      local function block(t)
         runs = runs + 1
         return tanhs(t)
      end
      recompute(block, x):sum():backward()
      assert.equal(2, runs)
      assert.is_false(grain.no_grad(recompute, block, x).requires_grad)
      assert.equal(3, runs)
   end)

   it("runs it again in the modes, and with the fields, that it had", function()
      same_as_plain(function(call)
         local model = small.network()
         local y = grain.autocast("bfloat16", call, function(x)
            return model(x) * math.random()
         end, (small.batch()))
         model:eval()
         model[4].p = 0.9
         grain.no_grad(y.backward, y:to("float32"):sum())
         assert.same({ false, 0.9 }, { model[4].training, model[4].p })
         return y, model:flat_gradients(), model[2].running_mean
      end)
   end)

   it("updates once a buffer that the block reads, in place or by assignment", function()
      local Counter = grain.Chain:extend("Counter")
      function Counter:init()
         self.written, self.assigned = grain.buffer(grain.ones(3)), grain.buffer(grain.ones(3))
      end
      function Counter:forward(x)
         self.written:narrow(1, 2, 2):add_(1)
         self.assigned = self.assigned * 2
         return (x * (self.written + self.assigned)):sin()
      end
      same_as_plain(function(call)
         local counter, x = Counter(), leaf(3)
         call(counter, call(counter, x)):sum():backward()
         return x.grad, counter.written, counter.assigned
      end)
   end)

   it("lets the block write into its input, and use custom ops and compiled functions", function()
      local cube = grain.custom_op({
         name = "cube",
         forward = function(ctx, t)
            ctx:save(t)
            return t ^ 3
         end,
         backward = function(ctx, gy)
            return 3 * ctx:saved() ^ 2 * gy
         end,
      })
      same_as_plain(function(call)
         local x, noise = leaf(4), grain.compile(grain.rand_like)
         local h = x * 2
         noise(h:detach())
         call(function(t)
               return cube(t:add_(1):sin()) * noise(t:detach()) * t
            end, h)
            :sum()
            :backward()
         return x.grad, h
      end)
   end)

   it("nests", function()
      same_as_plain(function(call)
         local a, b, x = small.network(), chain.Linear(3, 4), leaf(8, 4)
         local function pair(t)
            return call(b, call(a, t):tanh()):dropout(0.3)
         end
         local y = call(function(t)
            return call(pair, call(pair, t):sin())
         end, x):sum()
         y:backward({ retain_graph = true })
         y:backward()
         return x.grad, a:flat_gradients(), b:flat_gradients(), a[2].running_var
      end)
   end)

   it("lets inner blocks take gradients through the outer one", function()
      same_as_plain(function(call)
         local x, runs = leaf(3), 0
         local y = call(function(at)
            local hidden = at:sin()
            local function force(t)
               runs = runs + 1
               assert(runs < 20, "the blocks keep running each other")
               return grain.grad((t * hidden):sum(), at, { create_graph = true }):tanh()
            end
            return call(force, call(force, hidden))
         end, x)
         y:sum():backward()
         return y, x.grad
      end)
   end)

   it("frees nested blocks however backward ends", function()
      local on_backward, on_run
      local pause = grain.custom_op({
         name = "pause",
         forward = function(_, t)
            return t * 1
         end,
         backward = function(_, gy)
            on_backward()
            return gy
         end,
      })
      local function nest(t, depth)
         if depth == 0 then
            on_run()
            return pause(t:sin()):tanh()
         end
         return recompute(nest, t:sin(), depth - 1):tanh()
      end
      for name, ending in pairs({
         finished = function(y)
            y:backward()
         end,
         retained = function(y)
            y:backward({ retain_graph = true })
         end,
         failed = function(y)
            on_backward = error
            assert.is_false((pcall(y.backward, y)))
         end,
         ["failed in a rerun"] = function(y)
            local runs = 0
            on_run = function()
               runs = runs + 1
               assert(runs < 4, "mine")
            end
            assert.raises("mine", y.backward, y)
         end,
         abandoned = function(y)
            on_backward = coroutine.yield
            local co = coroutine.create(y.backward)
            coroutine.resume(co, y)
            assert.equal("suspended", coroutine.status(co))
         end,
      }) do
         local before = live_bytes()
         on_backward, on_run = os.time, os.time
         ending(nest(leaf(4096), 4):sum())
         live_bytes()
         assert.is_true(live_bytes() - before < 1024, name)
      end
   end)

   it("works after a scope has freed the handles of its inputs", function()
      same_as_plain(function(call)
         local x = leaf(3)
         grain
            .scope(function()
               return call(tanhs, x * 2):sum()
            end)
            :backward()
         return x.grad
      end)
   end)

   it("keeps only its inputs, even nested, and frees them after backward", function()
      local x, bytes = leaf(4096), 4 * 4096
      local function kept(fn, ...)
         local before = live_bytes()
         local y = fn(...):sum()
         local between = live_bytes() - before
         y:backward()
         x.grad = nil
         return math.floor(between / bytes), math.floor((live_bytes() - before) / bytes), y
      end
      local function twice(t)
         return recompute(tanhs, recompute(tanhs, t))
      end
      assert.equal(8, (kept(tanhs, x)))
      assert.same({ 1, 0 }, { unpack({ kept(twice, x) }, 1, 2) })
      assert.equal(0, (kept(recompute, twice, x)))
   end)

   it("lets go of a block that holds its own result", function()
      local before = live_bytes()
      local function run()
         local model = chain.Linear(64, 64)
         model.last = recompute(model, leaf(64, 64))
      end
      run()
      live_bytes()
      assert.is_true(live_bytes() - before < 1024)
   end)

   it("frees a long chain of blocks", function()
      local before, y = live_bytes(), leaf(1)
      for _ = 1, 1000 do
         y = recompute(grain.sin, y)
      end
      assert.is_true(y.requires_grad)
      y = nil -- luacheck: ignore
      assert.is_true(live_bytes() - before < 1024)
   end)
end)

describe("recompute refuses", function()
   it("a tensor that has changed, before it changes any gradient", function()
      local x, shift, w = leaf(3), grain.ones(3), leaf(3)
      local y = recompute(function(t)
         return (t + shift):sin()
      end, x)
      shift:add_(1)
      assert.raises("a tensor that a recomputed block reads was changed in place", y.backward, (y * w):sum())
      assert.is_nil(w.grad)
   end)

   it("a block that reads a variable which has moved on", function()
      local x = leaf(3)
      x = recompute(function()
         return x:sin()
      end)
      assert.raises("now reads another tensor than in the forward pass", x.backward, x:sum())
   end)

   it("a block whose number has changed since, wherever an op takes it", function()
      for _, use in ipairs({
         grain.mul,
         grain.add,
         grain.pow,
         grain.leaky_relu,
         grain.dropout,
         function(x, n)
            return x * (grain.ones(3) * n)
         end,
         function(x, n)
            return x * grain.full({ 3 }, n)
         end,
         function(x, n)
            return recompute(grain.mul, x, n)
         end,
      }) do
         local x, number = grain.ones({ 3 }, { requires_grad = true }), 0.3
         local y = recompute(function()
            return use(x, number):sin()
         end)
         number = 0.4
         assert.raises("now uses another number than in the forward pass", y.backward, y:sum())
      end
   end)

   it("a block that does something else, and leaves the statistics and the generator alone", function()
      for _, other in ipairs({ grain.exp, tanhs, grain.neg, error }) do
         local model, finish = small.network(), grain.tanh
         local y = recompute(function(x)
            return finish(model(x))
         end, (small.batch()))
         finish = other == error and function()
            error("ran other ops: mine")
         end or other
         local mean, streams = model[2].running_mean:clone(), require("grain.ffi.random").streams
         local before = streams()
         assert.raises("ran other ops", y.backward, y:sum())
         assert.close(mean, model[2].running_mean, 0)
         assert.is_true(before:equal(streams()))
      end
   end)

   it("backward or a yield inside the block, a second backward, and what is no function", function()
      local x = leaf(1)
      assert.raises("cannot accumulate gradients", recompute, function()
         x:sin():backward()
      end)
      assert.raises("cannot yield", coroutine.wrap(recompute), coroutine.yield)
      assert.raises("'block' must be a function", recompute, x)
      local y = recompute(tanhs, x)
      y:backward()
      assert.raises("freed by an earlier backward", y.backward, y)
   end)
end)

describe("recompute under compile", function()
   it("draws afresh in each replay, and updates the statistics once", function()
      same_as_eager(2, function(wrap, note)
         local model = small.network()
         local opt = grain.optim.Adam(model)
         local step = wrap(function(x, y)
            opt:zero_grad()
            local loss = grain.cross_entropy(recompute(recompute, model, x), y)
            loss:backward()
            opt:step()
            return loss
         end)
         for _ = 1, 4 do
            note(step(small.batch()), model:flat_parameters(), model[2].running_var)
         end
      end)
   end)

   it("needs a smaller arena", function()
      local function arena(call)
         local step = grain.compile(function(x)
            for _ = 1, 8 do
               x = call(tanhs, x)
            end
            x:sum():backward()
         end)
         step(leaf(256))
         return tonumber(tostring(step):match("arena ([%d.]+) KB"))
      end
      assert.is_true(arena(plainly) >= 64)
      assert.is_true(arena(recompute) <= 18) -- 8 inputs, one block's 8 activations, and gradients
   end)

   it("gives fit the same updates, with accumulation and a loss inside the block", function()
      for _, compile in ipairs({ false, true }) do
         same_as_plain(function(call)
            local model, x, y = small.network(), small.batch(24)
            y[{ { 1, 5 } }] = -100
            local function loss(inputs, labels)
               return grain.cross_entropy(model(inputs), labels) + model[1](inputs):square():mean()
            end
            grain.fit(model, {
               data = grain.data.loader({ x, y }, { batch_size = 6 }),
               step = function(...)
                  return call(loss, ...)
               end,
               optimizer = grain.optim.SGD(model, { lr = 0.1 }),
               accumulate = 2,
               epochs = 2,
               compile = compile,
               progress = false,
            })
            return model:flat_parameters(), model[2].running_mean
         end)
      end
   end)
end)
