local grain = require "grain"
local system = require "spec.support.system"

describe("scope", function()
   it("frees what it made, but not what is returned, kept, in a chain or a gradient", function()
      local model, lost, kept = grain.chain.Linear(2, 1), nil, nil
      model.notes = {}
      local opt
      local nested, word = grain.scope(function(x)
         lost, kept, model.notes[1] = x + 1, (x + 2):keep(), x + 3
         opt = grain.optim.Adam(model)
         model(x):sum():backward()
         return { { x + 4 } }, "word"
      end, grain.zeros(2))
      assert.close({ 2, 3, 4, 1 }, { kept[1], model.notes[1][1], nested[1][1][1], model.bias.grad })
      assert.equal("word", word)
      opt:step()
      assert.raises("freed when the scope", lost.sum, lost)
      assert.raises("freed when the scope", function()
         return lost.shape
      end)
   end)

   it("spares the data of a loader that it returns", function()
      local loader = grain.scope(function()
         return grain.data.loader({ grain.ones(2, 3) })
      end)
      assert.close({ 1, 1, 1 }, loader:batches()())
   end)

   it("frees at once, on an error too, and passes results to the scope around it", function()
      local inner
      local before = grain.memory().live_bytes
      assert.raises("on purpose", grain.scope, function()
         inner = grain.scope(grain.ones, 2 ^ 20)
         assert.equal(2 ^ 20, inner:sum():item())
         error("on purpose")
      end)
      assert.is_true(grain.memory().live_bytes <= before)
      assert.raises("freed", inner.sum, inner)
   end)
end)

describe("the memory #footprint, with no scope and no collectgarbage,", function()
   local RESIDENT = [[
      local function resident()
         return io.open("/proc/self/status"):read("*a"):match("VmHWM:%s*(%d+)") / 1024
      end ]]

   it("stays flat over 100,000 training steps", function()
      local output = system.run(system.lua(RESIDENT .. [[
         local chain = grain.chain
         local model = chain.Sequential({ chain.Linear(2, 16), grain.tanh, chain.Linear(16, 2) })
         local opt, early = grain.optim.Adam(model)
         for step = 1, 100000 do
            opt:zero_grad()
            grain.cross_entropy(model(grain.randn(32, 2)), grain.randint(0, 2, { 32 })):backward()
            opt:step()
            early = step == 10000 and resident() or early
         end
         print(resident() - early)]]))
      assert.is_true(tonumber(output) < 4, output)
   end)

   it("stays bounded in a loop that drops 4 GB of tensors", function()
      local output =
         system.run(system.lua(RESIDENT .. "for _ = 1, 100000 do grain.zeros(10000) end print(resident())"))
      assert.is_true(tonumber(output) < 100, output)
   end)

   it("is collected when an allocation fails", function()
      local code = "local x = grain.zeros(1e8) x:sum() x = nil "
         .. "print(grain.ones(1.2e8):numel(), pcall(grain.zeros, 3e8))"
      assert.matches(
         "^120000000\tfalse\t.*zeros: out of memory",
         (system.run("ulimit -v 800000; GRAIN_THREADS=1 " .. system.lua(code)))
      )
   end)
end)

describe("collections #footprint", function()
   --- The most megabytes that pile up between two collections, in a loop of 1 MB results that has settled.
   local function longest_wait(setup, each)
      local code = [[%s
         local handles, most = require "grain.ffi.handles", 0
         for i = 1, 200 do
            local x = grain.empty(2 ^ 18)
            %s
            most = i > 100 and math.max(most, handles.state.growth / 2 ^ 20) or 0
         end
         print(most)]]
      return tonumber((system.run(system.lua(code:format(setup, each)))))
   end

   it("come before dropped results fill the processor's cache", function()
      local size = system.run("cat /sys/devices/system/cpu/cpu0/cache/index3/size"):match("^(%d+)K")
      local megabytes = (size or 0) / 1024
      local waited = longest_wait("", "")
      assert.is_true(waited <= (megabytes >= 16 and math.min(megabytes / 2 + 1, 33) or 33), waited)
   end)

   it("do not come early when the Lua heap is large", function()
      assert.is_true(longest_wait("big = {} for i = 1, 1e5 do big[i] = {} end", "") >= 31)
   end)

   it("do not come early when most results live on", function()
      assert.is_true(longest_wait("held = {}", "held[i] = i % 4 > 0 and x") >= 31)
   end)
end)

describe("the allocator's cache", function()
   it("stays near the recent peak when shapes vary, and forgets an old one", function()
      local output = system.run(system.lua([[
         grain.scope(function() grain.empty(5e7) end)
         math.randomseed(1)
         for _ = 1, 3000 do grain.scope(function() grain.empty(math.random(1e6)) end) end
         print(grain.memory().cached_bytes)]]))
      assert.is_true(tonumber(output) < 25e6, output)
   end)
end)
