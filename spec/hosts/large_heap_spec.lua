-- With a large Lua heap, a call's temporaries are freed without the collector, and nothing else is.

local grain = require "grain"
local handles = require "grain.ffi.handles"
local chain = grain.chain
-- `grain.memory` collects first if another spec has left a custom op's graph, and so would hide what is left.
local memory = require("grain.ffi.native").memory
local math, table = math, table -- busted's environment has a metatable, which would end every watch

--- What a row of floats takes. The allocator rounds nothing of this size.
local WIDTH, ROW = 256, 1024

describe("with a large heap", function()
   local heap, x = {}, grain.ones(1, WIDTH) -- luacheck: ignore 241

   setup(function()
      heap[1] = ("x"):rep(2 ^ 25)
   end)
   before_each(handles.collect)
   teardown(function()
      heap[1] = nil
      handles.collect()
   end)

   local function chain_of(forward, fields)
      local class = grain.Chain:extend("Own")
      class.forward = forward
      local made = class()
      for name, value in pairs(fields or {}) do
         made[name] = value
      end
      return made
   end

   --- The bytes that the third call leaves, as the first two get to know the functions; and its result.
   local function left_by(fn, ...)
      fn(...)
      fn(...)
      handles.collect()
      local before = memory().live_bytes
      local result = fn(...)
      return memory().live_bytes - before, result
   end

   it("a chain of grain's leaves only its result", function()
      local model =
         chain.Sequential({ chain.Linear(WIDTH, WIDTH), grain.relu, chain.LayerNorm(WIDTH), grain.tanh })
      local left, y = left_by(grain.no_grad, model, x)
      assert.equal(ROW, left)
      assert.close(model[3](model[1](x):relu()):tanh(), y)
   end)

   it("so does a script's, with helpers, settings and a table of results", function()
      local settings = { scale = 2, unrelated = io.stdout }
      local function helper(y)
         return grain.relu(y) * math.sqrt(settings.scale ^ 2)
      end
      local model = chain_of(function(self, input, options)
         return { y = self.layers[1](helper(input + options.shift)) + 1 }
      end, { layers = { chain.Identity() } })
      local left, result = left_by(model, x, { shift = x })
      assert.same({ ROW, 5 }, { left, result.y:mean():item() })
   end)

   -- Each returns a chain that puts input * 2 aside, and a function that fetches that.
   local STORES = {}

   STORES["an upvalue"] = function()
      local kept
      return chain_of(function(_, input)
         kept = input * 2
      end),
         function()
            return kept
         end
   end

   STORES["a global"] = function()
      local globals = { select = select }
      return chain_of(setfenv(assert(load("saved = select(2, ...) * 2")), globals)),
         function()
            return globals.saved
         end
   end

   STORES["a field"] = function()
      local model = chain_of(function(self, input)
         local made = {}
         self.last = made
         made.inner = { input * 2 }
      end)
      return model, function()
         return model.last.inner[1]
      end
   end

   STORES["a table that the call then lets go of"] = function()
      local box = {}
      local queue = {}
      return chain_of(function(_, input)
         table.remove(queue)[1] = input * 2
      end),
         function()
            return box[1]
         end,
         function()
            queue[1] = box
         end
   end

   STORES["a key"] = function()
      local set = {}
      return chain_of(function(_, input)
         set[input * 2] = true
      end),
         function()
            local found = next(set)
            set[found] = nil
            return found
         end
   end

   STORES["a hook's table"] = function()
      local model, seen = chain.Sequential({ chain.Identity(), grain.neg }), {}
      model[1]:on_forward(function(_, _, output)
         seen.output = output * 2
      end)
      return model, function()
         return seen.output
      end
   end

   STORES["a closure"] = function()
      local model = chain_of(function(self, input)
         local box = { y = input * 2 }
         self.fetch = function()
            return box.y
         end
         return self.fetch() + 1
      end)
      return model, function()
         return model.fetch()
      end
   end

   STORES["a new hook"] = function()
      local other = chain.Identity()
      return chain_of(function(_, input)
         local y = input * 2
         other:on_forward(function()
            return y
         end)
      end),
         function()
            return other(x)
         end
   end

   STORES["an object's method"] = function()
      local kept
      local log = setmetatable({}, {
         __call = function(_, y)
            kept = y
         end,
      })
      return chain_of(function(_, input)
         log(input * 2)
      end),
         function()
            return kept
         end
   end

   STORES["a table too large to search"] = function()
      local large = {}
      for i = 1, 3000 do
         large[i] = i
      end
      return chain_of(function(_, input)
         large[1500] = input * 2
      end),
         function()
            return large[1500]
         end
   end

   STORES["a C function's argument"] = function()
      local holder = {}
      return chain_of(function(_, input)
         rawset(holder, 1, input * 2)
      end),
         function()
            return holder[1]
         end
   end

   STORES["another coroutine"] = function()
      local kept
      local pass = coroutine.wrap(function(y)
         while true do
            kept, y = y, nil
            y = coroutine.yield(y)
         end
      end)
      return chain_of(function(_, input)
         pass(input * 2)
      end),
         function()
            return kept
         end
   end

   STORES["a custom op's context"] = function()
      local w, y = grain.ones({ 1, WIDTH }, { requires_grad = true }), nil
      local op = grain.custom_op({
         name = "op",
         forward = function(context, input)
            context.slope = input * 2
            return input + 0
         end,
         backward = function(context)
            return context.slope
         end,
      })
      return chain_of(function()
         y = op(w):sum()
      end),
         function()
            return grain.grad(y, { w })[1]
         end
   end

   STORES["a copy of a chain"] = function()
      local model = chain_of(function(self)
         self.copy = self.inner:clone()
      end, { inner = chain_of(print, { y = x * 2 }) })
      return model, function()
         return model.copy.y
      end
   end

   STORES["a method that the script gave to strings"] = function()
      local kept
      local function keep(_, y)
         kept = y
      end
      return chain_of(function(_, input)
         local text = "text"
         text:put_aside(input * 2)
      end),
         function()
            rawset(string, "put_aside", nil)
            return kept
         end,
         function()
            rawset(string, "put_aside", keep)
         end
   end

   --- Calls a chain after making enough tensors for inner calls to free their own.
   local function around(inner)
      return chain_of(function(self, input)
         local large = grain.empty(5 * 1024, WIDTH)
         self.inner(input)
         return large:numel()
      end, { inner = inner })
   end

   for name, make in pairs(STORES) do
      it("a tensor stays usable in " .. name, function()
         local model, fetch, prepare = make()
         for _, caller in ipairs({ model, model, model, around(model), around(model), around(model) }) do
            if prepare then
               prepare()
            end
            caller(x)
            assert.equal(2, fetch():mean():item())
         end
      end)
   end

   it("a tensor stays usable in a table that only the calling chain still has", function()
      local handed = {}
      local inner = chain_of(function(_, input, given)
         table.remove(handed).y = input * 2
         table.remove(given).y = input * 3
      end)
      local model = chain_of(function(_, input)
         local first, second, large = {}, {}, grain.empty(5 * 1024, WIDTH)
         handed[1] = first
         inner(input, { second })
         return first.y + second.y, large
      end)
      assert.equal(5, select(2, left_by(model, x)):mean():item())
   end)

   --- For the specs that count dropped tensors, which a collection would free too.
   local function stop_collector(finally)
      collectgarbage("stop")
      finally(function()
         collectgarbage("restart")
      end)
   end

   it("a deep model frees each layer's temporaries as it goes", function()
      stop_collector(finally)
      local MB, layers, most = 2 ^ 20, {}, 0
      for i = 1, 6 do
         layers[i] = chain_of(function(_, input)
            local y = (input + 1):exp():log():neg():neg()
            most = math.max(most, memory().live_bytes)
            return y
         end)
      end
      local model, input = chain.Sequential(layers), grain.zeros(1024, WIDTH)
      left_by(model, input)
      handles.collect()
      local before = memory().live_bytes
      most = 0
      assert.close(6, model(input):mean(), 1e-5)
      assert.equal((5 + 4 + 5) * MB, most - before) -- the first layer's, four results, and the last layer's
   end)

   it("a tensor stays usable in an argument, or after keep; and the rest are still freed", function()
      stop_collector(finally)
      local state = {}
      local model = chain_of(function(_, input, given)
         given.y = (input + 1):exp():log()
         input:neg():keep()
      end)
      assert.equal(2 * ROW, (left_by(function()
         model(x, state)
         table.insert(state, state.y)
      end)))
      assert.close(2, state.y:mean())
   end)

   it("a chain may yield, or fail", function()
      local model = chain_of(function(_, input)
         local y = input * 2
         coroutine.yield()
         return y + 1
      end)
      local run = coroutine.wrap(function()
         return model(x)
      end)
      run()
      local between = x * 5
      assert.raises("Linear: linear: ", chain.Linear(2, 2), x)
      assert.same({ 3, 5 }, { run():mean():item(), between:mean():item() })
   end)

   for name, options in pairs({
      plainly = {},
      compiled = { compile = true },
      ["with accumulation and metrics"] = { accumulate = 2, clip_norm = 1, metrics = { "accuracy" } },
   }) do
      it("fit leaves nothing after a step, and trains as it does with a small heap: " .. name, function()
         local function train()
            grain.seed(1)
            local model = chain.Sequential({
               chain.Linear(WIDTH, 8),
               chain.BatchNorm(8),
               grain.relu,
               chain.Linear(8, 2),
            })
            local given, live = { progress = false, optimizer = grain.optim.Adam(model), epochs = 1 }, {}
            given.data = grain.data.loader(
               { grain.randn(48, WIDTH), grain.randint(0, 2, { 48 }) },
               { batch_size = 4 }
            )
            function given.loss(y, labels)
               return grain.cross_entropy(y, labels) + 0.1 * y:square():mean()
            end
            function given.on_step(report)
               live[report.step] = memory().live_bytes
            end
            for option, value in pairs(options) do
               given[option] = value
            end
            return grain.fit(model, given)[1].loss, live[6] - live[4]
         end
         local loss, growth = train()
         assert.is_true(growth < ROW, growth)
         heap[1] = nil
         handles.collect()
         local expected = train()
         heap[1] = ("x"):rep(2 ^ 25)
         assert.equal(expected, loss)
      end)
   end

   it("fit keeps the optimizer's state, which its first step makes", function()
      for _ = 1, 2 do -- the second time, no function is new
         local model = chain.Linear(1, 1, { bias = false })
         model.weight:detach():fill_(0)
         grain.fit(model, {
            data = grain.data.loader({ grain.ones(2, 1), grain.ones(2, 1) }, { batch_size = 1 }),
            loss = grain.mse_loss,
            optimizer = grain.optim.SGD(model, { lr = 0.25, momentum = 0.5 }),
            progress = false,
         })
         assert.equal(0.25 * 2 + 0.25 * (0.5 * 2 + 1), model.weight:item())
      end
   end)

   it("what no call frees is still bounded, and a stopped collector stays so", function()
      local before, most, heap_bytes = memory().live_bytes, 0, collectgarbage("count") * 1024
      collectgarbage("stop")
      for _ = 1, 300 do
         grain.empty(2 ^ 18)
         most = math.max(most, memory().live_bytes - before)
      end
      local is_running = collectgarbage("isrunning")
      collectgarbage("restart")
      assert.is_false(is_running)
      assert.is_true(most <= 2 * heap_bytes + 2 ^ 21, most)
   end)
end)
