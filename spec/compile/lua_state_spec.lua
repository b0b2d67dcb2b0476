-- A replay follows all the Lua state that the function reads, or the function is refused by name.

local ffi = require "ffi"
local grain = require "grain"
local same_as_eager = require "spec.support.same_as_eager"
local system = require "spec.support.system"

local chain, x = grain.chain, grain.ones(1)

--- Each returns a function of a tensor, and the changes to make between its calls.
local FOLLOWED = {
   ["a long list and a large record"] = function()
      local list, record, key = {}, {}, "key 700"
      for i = 1, 1000 do
         list[i], record["key " .. i] = 1, { 1 }
      end
      return function(y)
         return y * list[#list - 300] * record[key][1]
      end, function()
         list[700] = 2
      end, function()
         record[key][1] = 3
      end, function()
         list[1001], list[701] = 1, 5
      end
   end,
   ["a long list in a chain"] = function()
      local model = grain.Chain:extend("Deep")()
      model.layers = {}
      for i = 1, 300 do
         model.layers[i] = grain.relu
      end
      function model.forward(self, y)
         for _, layer in ipairs(self.layers) do
            y = layer(y)
         end
         return y
      end
      return model, function()
         model.layers[300] = grain.neg
      end
   end,
   ["inherited fields, a new metatable and a function that finds fields"] = function()
      local defaults, other = { activation = grain.relu, k = 1 }, { k = 7, activation = grain.neg }
      local settings = setmetatable({}, { __index = setmetatable({}, { __index = defaults }) })
      return function(y)
         return settings.activation(y * settings.k)
      end, function()
         defaults.k = 2
      end, function()
         settings.k = 3
      end, function()
         settings.k = nil
         setmetatable(settings, {
            __index = function(_, key)
               return other[key]
            end,
         })
      end, function()
         other.k = 11
      end
   end,
   ["a weak table, and a table that is a key"] = function()
      local weak, key = setmetatable({ k = 1 }, { __mode = "v" }), { k = 1 }
      local set = { [key] = true }
      return function(y)
         return y * weak.k * next(set).k
      end, function()
         weak.k = 2
      end, function()
         key.k = 3
      end
   end,
   ["a module that it requires, and Lua's own libraries"] = function()
      package.loaded.settings_of_a_user = { k = 1 }
      rawset(math, "factor", 1)
      rawset(string, "factor", function()
         return 1
      end)
      return function(y)
         return y * require("settings_of_a_user").k * math.factor * ("text"):factor() -- luacheck: ignore 143
      end, function()
         package.loaded.settings_of_a_user.k = 2
      end, function()
         package.loaded.settings_of_a_user = { k = 3 }
      end, function()
         rawset(math, "factor", 5)
      end, function()
         rawset(string, "factor", function()
            return 7
         end)
      end
   end,
   ["a string buffer"] = function()
      local buffer = require("string.buffer").new():put(1)
      return function(y)
         return y * tonumber(("%s"):format(buffer))
      end, function()
         buffer:put(2)
      end
   end,
   ["globals, in an environment of its own"] = function()
      local outer = { k = 1 }
      local fn = load("return ... * k", "=fn", "t", setmetatable({}, { __index = outer }))
      return fn,
         function()
            outer.k = 2
         end,
         function()
            setfenv(fn, {})
            setmetatable(getfenv(fn), {
               __index = function(_, name)
                  return outer[name] + 1
               end,
            })
         end,
         function()
            outer.k = 5
         end
   end,
   ["a method or a field that a class gains or changes"] = function()
      local Parent = grain.Chain:extend("Parent")
      local Child = Parent:extend("Child")
      function Parent:forward(y)
         return y * (self.k or 1)
      end
      return Child(),
         function()
            Parent.k = 2
         end,
         function()
            Child.k = 3
         end,
         function()
            Parent.forward = function(_, y)
               return -y
            end
         end
   end,
   ["a function that only one of grain's own leads to, and a userdata's metatable"] = function()
      local k, proxy = 1, newproxy(true)
      getmetatable(proxy).__index = { k = 1 }
      local op = grain.custom_op({
         name = "scaled",
         forward = function(_, y)
            return y * k * proxy.k
         end,
         backward = function() end,
      })
      return op,
         function()
            k = 2
         end,
         function()
            getmetatable(proxy).__index.k = 3
         end
   end,
}

describe("compile follows", function()
   after_each(function()
      package.loaded.settings_of_a_user = nil
      rawset(math, "factor", nil)
      rawset(string, "factor", nil)
   end)

   for name, make in pairs(FOLLOWED) do
      it(name, function()
         same_as_eager(select("#", make()), function(wrap, note)
            local parts = { make() }
            local step = wrap(parts[1])
            note(step(x), step(x))
            for i = 2, #parts do
               parts[i]()
               note(step(x), step(x))
            end
         end)
      end)
   end

   it("only the entries and the functions that it uses", function()
      same_as_eager(1, function(wrap, note)
         local state, unused = { k = 2, steps = 0 }, 0
         local methods = {
            used = grain.neg,
            unused = function()
               return unused + math.random()
            end,
         }
         local step = wrap(function(y, name)
            return methods[name](y) * state.k
         end)
         for i = 1, 4 do
            state.steps, unused = i, i
            note(step(x, "used"))
         end
      end)
   end)

   it("only the tables in a chain that it reads", function()
      same_as_eager(1, function(wrap, note)
         local model = chain.Linear(1, 1)
         model.vocabulary = {}
         local step = wrap(model)
         for i = 1, 3 do
            model.vocabulary[i] = "word"
            note(step(x))
         end
      end)
   end)

   it("iterators, coroutines and closures that it makes itself", function()
      same_as_eager(1, function(wrap, note)
         local step = wrap(function(y)
            local sum = 0
            for k in
               coroutine.wrap(function()
                  for word in ("1 2"):gmatch("%d") do
                     sum = sum + word
                     coroutine.yield(sum)
                  end
               end)
            do
               y = y * k
            end
            collectgarbage()
            return y
         end)
         note(step(x), step(x))
      end)
   end)

   it("a function that catches an op's error, by tracing each call that does", function()
      same_as_eager(3, function(wrap, note)
         local step = wrap(function(y, index)
            local ok, picked = pcall(y.index_select, y, 1, index)
            return ok and picked or -y
         end)
         note(step(x, grain.tensor({ 5 })), step(x, grain.tensor({ 0 })))
      end)
   end)

   it("a captured table by its identity, as an argument and as a result", function()
      local config = { k = 2 }
      local by_table = { [config] = 3 }
      local step = grain.compile(function(y, given)
         return y * by_table[given], config
      end)
      for _ = 1, 2 do
         local y, returned = step(x, config)
         assert.close(3, y)
         assert.equal(config, returned)
      end
   end)
end)

describe("compile refuses, by name,", function()
   local function refuses(text, fn, ...)
      assert.raises(text, grain.compile(fn), ...)
      assert.equal(1, x:item()) -- the trace has ended
   end

   it("an impure C function, however it is reached", function()
      local random, time, now = math.random, os.time, require("socket").gettime
      refuses("call math.random as 'random'", function()
         return x * random()
      end)
      refuses("call os.time as 'time'", function()
         return time()
      end)
      refuses("call os.clock", function()
         return x * select(2, pcall(os.clock))
      end)
      refuses("call os.clock", function()
         return x * grain.no_grad(os.clock)
      end)
      refuses("call the C function 'now'", function()
         return x * now()
      end)
      refuses("call os.getenv", chain.Sequential({ os.getenv }), "HOME")
      refuses("call collectgarbage", function()
         return x * collectgarbage("count")
      end)
      refuses("call io.write", function()
         io.write("never")
      end)
      refuses("call grain.memory", grain.memory)
   end)

   it("one that the JIT has compiled into a hot loop", function()
      local function total()
         local sum = 0
         for _ = 1, 200 do
            sum = sum + math.random()
         end
         return sum
      end
      for _ = 1, 200 do
         total()
      end
      refuses("call math.random", function()
         return x * total()
      end)
   end)

   it("C data and the FFI, in a tail call too", function()
      ffi.cdef "int rand(void);"
      local state, rand = ffi.new("struct { double k; }", 1), ffi.C.rand
      refuses("use the C data 'state'", function()
         return x * state.k
      end)
      refuses(
         "use the C data 'rand'",
         chain.Sequential({
            function()
               return rand()
            end,
         }),
         x
      )
      refuses("call ffi.string", function()
         return ffi.string(state, x:numel())
      end)
   end)

   it("a coroutine or an iterator that is older than the call", function()
      local thread, words = coroutine.create(grain.neg), ("1 2"):gmatch("%d")
      local wrapped = coroutine.wrap(grain.neg)
      refuses("use the coroutine 'thread'", function()
         return coroutine.resume(thread, x)
      end)
      refuses("advance the iterator or coroutine 'wrapped'", function()
         return wrapped(x)
      end)
      refuses("advance the iterator or coroutine 'words'", function()
         return x * words()
      end)
   end)

   it("what it refuses even if the function catches the error", function()
      refuses("cannot read a tensor's values", function()
         return pcall(x.item, x) and x or -x
      end)
      refuses("cannot call os.time", function()
         return pcall(os.time) and x or -x
      end)
   end)

   it("a change deep in a long or weak table", function()
      local long, cache = {}, setmetatable({}, { __mode = "k" })
      for i = 1, 1000 do
         long[i] = 0
      end
      refuses("changes 'long[500]'", function(i)
         long[i] = 1
      end, 500)
      refuses("changes 'cache'", function()
         cache[long] = true
      end)
   end)

   it("a new object as a result, and an argument that is a key", function()
      refuses("returns a table that it made", function()
         return setmetatable({}, {})
      end)
      local scales = { [x] = 2 }
      local step = grain.compile(function(y)
         return y * (scales[y] or 1)
      end)
      assert.close(1, step(grain.ones(1)))
      assert.raises("a tensor argument is a key of 'scales'", step, x)
   end)
end)

describe("a trace", function()
   it("leaves the host's hook and JIT as they were", function()
      local output = system.run(system.lua([[
         jit.on()
         local function hook() end
         debug.sethook(hook, "", 1000)
         grain.compile(grain.neg)(grain.ones(1))
         pcall(grain.compile(os.time))
         print(debug.gethook() == hook, select(3, debug.gethook()), (jit.status()))
         jit.off()
         grain.compile(grain.neg)(grain.ones(1))
         print((jit.status()))]]))
      assert.equal("true\t1000\ttrue\nfalse\n", output)
   end)

   -- LuaJIT may crash later if only some functions' code is dropped; see Monitor:run.
   it("drops all of the JIT's compiled code, even of functions that it does not call", function()
      local output = system.run(system.lua([[
         local traceinfo, step = require("jit.util").traceinfo, grain.compile(function() end)
         jit.on()
         jit.flush()
         for _ = 1, 1000 do end
         jit.off()
         local before = traceinfo(1) ~= nil
         step()
         print(before, traceinfo(1) ~= nil)]]))
      assert.equal("true\tfalse\n", output)
   end)

   it("passes on Ctrl-C or a lack of memory that strikes while it looks a global up", function()
      for _, problem in ipairs({ "interrupted", "not enough memory" }) do
         local first = { problem }
         local environment = setmetatable({}, {
            __index = function(_, name)
               return first[1] and error(table.remove(first), 0) or _G[name]
            end,
         })
         local step = grain.compile(setfenv(function()
            return math.pi
         end, environment))
         assert.raises(problem, step)
         assert.equal(math.pi, step())
      end
   end)

   it("ends whichever of its steps fails", function()
      local handles, native = require "grain.ffi.handles", require "grain.ffi.native"
      local plans = require "grain.ffi.plans"
      for _, place in ipairs({
         { handles, "set_tracing" },
         { handles, "results" },
         { native, "spare" },
         { plans, "declare" },
      }) do
         for failing = 1, 2 do
            local module, name = unpack(place)
            local real, calls = module[name], 0
            module[name] = function(...)
               calls = calls + 1
               assert(calls ~= failing, "not enough memory")
               return real(...)
            end
            local step = grain.compile(grain.neg)
            pcall(step, x)
            module[name] = real
            assert.is_true(calls > 0)
            assert.close(-1, step(x):item())
         end
      end
   end)
end)
