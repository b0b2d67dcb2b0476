-- grain in a Lua state that is not its own: what it leaves alone, and what it lets go of.

local system = require "spec.support.system"

local function run(code)
   return (system.run("luajit -e " .. system.quote(code)))
end

describe("grain leaves the host's", function()
   it("JIT flags, package loaders and globals as they were", function()
      local code = [[
         local function state()
            local parts = { #package.loaders, tostring(pairs), tostring(next), select(2, jit.status()) }
            return table.concat(parts, " ")
         end
         local before = state()
         local grain = require "grain"
         grain.compile(grain.chain.Linear(1, 1))(grain.ones(1))
         print(state() == before)]]
      assert.equal("true\n", run(code))
   end)

   it("collector stopped, and still frees tensors", function()
      local code = [[
         local grain = require "grain"
         collectgarbage("stop")
         for _ = 1, 100 do grain.ones(1e6) end
         print(collectgarbage("isrunning"), grain.memory().peak_bytes < 1e8)]]
      assert.equal("false\ttrue\n", run(code))
   end)
end)

describe("values that come through C's memory stay apart in hot loops, with the JIT flags", function()
   for _, flags in ipairs({ "3", '3, "hotloop=1", "hotexit=1"', '"-dse"', '"-fwd"', "1" }) do
      it(flags, function()
         local code = [[
            local grain = require "grain"
            jit.opt.start(%s)
            local a, b, wrong = grain.ones(3), grain.full({ 5, 1 }, 2), 0
            local x, y = a[1], b[1]
            for _, same in ipairs({
               function() return a:numel() == b:numel() end,
               function() return a:size(1) == b:size(1) end,
               function() return a.ndim == b.ndim end,
               function() return x:item() == y:item() end,
               function() return x:item() + y:item() ~= 3 end,
               function() return (-x):item() == (-y):item() end,
            }) do
               local loop = "local same, n = ..., 0 for _ = 1, 500 do n = same() and n + 1 or n end return n"
               wrong = wrong + loadstring(loop)(same)
            end
            print(wrong)]]
         assert.equal("0\n", run(code:format(flags)))
      end)
   end
end)

describe("what the script has dropped is freed:", function()
   local TRAINING = [[
      local model = grain.chain.Linear(500, 500)
      local samples = { grain.ones(600, 500), grain.zeros(600) }
      grain.fit(model, { data = grain.data.loader(samples, { batch_size = 2 }),
         loss = grain.cross_entropy, optimizer = grain.optim.Adam(model), progress = false, %s })]]
   for name, code in pairs({
      ["a model that holds its optimizer and schedule"] = [[
         local model = grain.chain.Linear(500, 500)
         model.opt = grain.optim.Adam(model)
         model.schedule = grain.optim.LambdaLR(model.opt, function() return model and 1 end)]],
      ["a model that holds its compiled step"] = [[
         local model = grain.chain.Linear(500, 500)
         model.step = grain.compile(model)
         for _ = 1, 300 do model.step(grain.ones(500)) end]],
      ["a data set that holds its loader"] = [[
         local set = { x = grain.ones(500, 500), size = function() return 500 end }
         function set:get(i) return self.x[i] end
         set.loader = grain.data.loader(set)
         for _ in set.loader:batches() do end]],
      ["a loader that ran in a hot loop"] = [[
         for _ in grain.data.loader({ grain.ones(500, 500) }, { shuffle = true }):batches() do end]],
      ["a layer whose custom op holds it, and whose output it holds"] = [[
         local op = grain.custom_op({ name = "op", backward = function(_, g) return g end,
            forward = function(ctx, x, layer) ctx.layer = layer return x end })
         local layer = grain.chain.Linear(500, 500)
         layer.last = op(layer(grain.ones(500)), layer):exp()]],
      ["a model that was walked, called and stepped in hot loops"] = [[
         local model = grain.chain.Sequential({ grain.chain.Linear(500, 500) })
         local opt = grain.optim.SGD(model)
         for _ = 1, 200 do
            for _ in model:named_parameters() do end
            for _ in model:named_chains() do end
            grain.scope(function() model:train():zero_grad()(grain.ones(500)):sum():backward() end)
            grain.optim.clip_grad_norm(model, 1)
            opt:step()
            grain.no_grad(model:eval(), grain.ones(500))
            model:clone():to("float32"):reset_parameters():freeze():summary(grain.ones(500))
         end]],
      ["a symbol's executor"] = [[
         local x = grain.symbol.variable("x")
         local executor = (x * 2):sum():bind("cpu", { x = grain.ones(500, 500) })
         for _ = 1, 300 do executor:forward() end]],
      ["a training"] = TRAINING:format('metrics = { "accuracy" }, accumulate = 2'),
      ["a compiled training"] = TRAINING:format("compile = true"),
      ["a training with a checkpoint"] = TRAINING:format("checkpoint = os.tmpname() .. '.h5'"),
   }) do
      it(name .. " #long", function()
         local script = [[
            local grain = require "grain"
            local function use() %s end
            for _ = 1, 2 do use() end
            for _ = 1, 4 do collectgarbage() end
            print(grain.memory().live_bytes)]]
         local output = run(script:format(code))
         assert.is_true((tonumber(output) or math.huge) < 5e5, output)
      end)
   end

   it("but not the backward function of a custom op whose result is alive", function()
      local grain = require "grain"
      local w = grain.parameter(grain.ones(1))
      local y = grain.custom_op({
         name = "triple",
         forward = function(ctx, x)
            ctx.k = 3
            return x * 3
         end,
         backward = function(ctx, g)
            return g * ctx.k
         end,
      })(w) * 2
      y = y + y:exp() * 0
      grain.memory()
      collectgarbage()
      y:backward()
      assert.close(6, w.grad)
   end)
end)

describe("a deep copy of tables", function()
   local COPY = [[
      local grain = require "grain"
      local function deep(t)
         if type(t) ~= "table" then return t end
         local copy = {}
         for k, v in %s do copy[k] = deep(v) end
         return setmetatable(copy, getmetatable(t))
      end
      local x = grain.ones(1)
      local copy = deep(deep({ x = x })).x
      x:add_(1)
      print(pcall(copy.item, copy))]]

   it("copies a tensor under the grain command", function()
      for _, loop in ipairs({ "pairs(t)", "next, t" }) do
         assert.equal("true\t1\n", (system.run("scripts/grain -e " .. system.quote(COPY:format(loop)))))
      end
   end)

   it("elsewhere gives a table that refuses to act as the tensor", function()
      assert.matches("^false.*use clone", run(COPY:format("pairs(t)")))
   end)
end)
