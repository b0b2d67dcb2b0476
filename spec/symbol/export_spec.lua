local grain = require "grain"
local native = require "grain.ffi.native"
local system = require "spec.support.system"
local chain, tensor = grain.chain, grain.tensor

local path = system.folder() .. "/model.h5"

local function round_trip(model, example)
   grain.export(model, example, path)
   return grain.import(path)
end

--- What examples/run_model.c prints, and its exit status.
local function run_in_c(file, numbers, shape)
   local program = system.quote(os.getenv("GRAIN_BUILD") .. "/run_model")
   return system.run(
      ("echo %s | %s %s %s"):format(table.concat(numbers, " "), program, system.quote(file), shape or "")
   )
end

local function convnet()
   local model = chain.Sequential({
      chain.Conv2d(1, 2, 3),
      chain.BatchNorm(2),
      grain.relu,
      chain.Dropout(0.5),
      chain.Flatten(),
      chain.Linear(8, 3),
   })
   model(grain.randn(8, 1, 4, 4) + 1) -- moves the running statistics
   return model
end

describe("an exported model", function()
   it("computes what the model does in eval mode, for any batch size", function()
      local model, x = convnet(), grain.randn(5, 1, 4, 4)
      local imported = round_trip(model, grain.zeros(2, 1, 4, 4))
      assert.is_true(model[4].training)
      assert.close(model:eval()(x), imported(x), 0)
      assert.close(model(x), grain.compile(imported)(x), 1e-5)
      assert.raises("exported for float32 with 4 axes, but got float32 of shape 1x4x4", imported, x[1])
      assert.raises("the model takes 1 inputs, not 2", imported, x, x)
   end)

   it("is a chain with the same parameters", function()
      local model, x = convnet():eval(), grain.randn(2, 1, 4, 4)
      local imported = round_trip(model, x)
      model(x):sum():backward()
      imported(x):sum():backward()
      assert.equal(6, #imported:parameters())
      assert.close(model[1].weight.grad, imported["1.weight"].grad)
      assert.close(model(x), convnet():copy_(imported):eval()(x))
   end)

   it("sends no gradient through what the model ran under no_grad", function()
      local Gated = grain.Chain:extend("Gated")
      function Gated:init()
         self.gate, self.inner, self.body = chain.Linear(3, 3), chain.Linear(3, 3), chain.Linear(3, 3)
      end
      function Gated:forward(x)
         local h = self.body(x) * 1
         local gate, inner = grain.no_grad(function()
            self.body.bias:clamp_(-9, 9) -- these three keep their gradients
            h:contiguous()
            h:add_(1)[1] = 2
            return self.gate(h):view(x:size(1), -1):sigmoid(), grain.enable_grad(self.inner, x)
         end)
         return h * gate + inner * self.body.bias
      end
      local model, x = Gated(), grain.randn(5, 3)
      grain.no_grad(grain.export, model, grain.zeros(2, 3), path, { dynamic = { { 1 } } })
      local imported = grain.import(path)
      model(x):sum():backward()
      for _, copy in ipairs({ imported, round_trip(imported, x) }) do
         assert.close(model(x), copy(x), 0)
         copy(x):sum():backward()
         assert.is_nil(copy["gate.weight"].grad)
         assert.close(model.inner.weight.grad, copy["inner.weight"].grad, 0)
         assert.close(model.body.weight.grad, copy["body.weight"].grad, 0)
         assert.close(model.body.bias.grad, copy["body.bias"].grad, 0)
      end
   end)

   it("runs in a C program", function()
      local model, x = convnet(), grain.randn(2, 1, 4, 4)
      grain.export(model, x, path)
      local output, status = run_in_c(path, x:flatten():totable())
      assert.equal(0, status, output)
      assert.close(model:eval()(x), loadstring("return {" .. output:gsub(" ", ",") .. "}")(), 1e-5)
      assert.same(
         { "run_model: there are too few numbers on standard input\n", 1 },
         { run_in_c(path, { 1 }) }
      )
      assert.matches("No such file", (run_in_c(path .. "x", {})))
   end)

   -- The file holds relu(x W + b) sorted, with W = {{1, -2}, {3, 4}} and b = {0.5, -20}.
   it("of format 1 still opens", function()
      assert.close({ 0, 7.5, 1, 0 }, { grain.import("spec/symbol/format1.h5")(tensor({ { 1, 2 } })) })
      assert.same({ "0 7.5\n1 0\n", 0 }, { run_in_c("spec/symbol/format1.h5", { 1, 2 }) })
   end)

   it("is held to the sizes that its forward read, and only to those", function()
      local imported = round_trip(function(x)
         return x:sum(2) / x:size(2)
      end, grain.zeros(1, 2))
      assert.close({ 1.5, 3.5 }, imported(tensor({ { 1, 2 }, { 3, 4 } })))
      assert.raises(
         "axis 2 of shape 1x3 must have size 2: the model's forward read that size",
         imported,
         grain.ones(1, 3)
      )
      for _, size in ipairs({
         grain.ones(1).numel,
         function(x)
            return x.shape[1]
         end,
      }) do
         imported = round_trip(function(x)
            return x:sum() / size(x[x:gt(0)])
         end, tensor({ 1, 3 }))
         assert.close({ 4 }, imported(tensor({ 2, 6 })))
         assert.raises("must have size 2", imported, tensor({ 2, -6 }))
      end
   end)

   it("takes several inputs, writes in place, and starts each run afresh", function()
      local twice = grain.custom_op({
         name = "spec_twice",
         forward = function(_, x)
            return x * 2
         end,
         backward = error,
      })
      local imported = round_trip(function(a, b)
         local total = tensor({ 1, 1 })
         total[1]:add_(a:sum())
         total[2] = twice(b)[1]
         return total, { a:topk(1) }
      end, { grain.zeros(2), grain.zeros(1) })
      for _ = 1, 2 do
         assert.close({ 6, 8, 3, 1 }, { imported(tensor({ 2, 3 }), tensor({ 4 })) })
      end
      assert.same({ "6 8\n3\n1\n", 0 }, { run_in_c(path, { 2, 3, 4 }) })
   end)

   it("refuses a gradient through a custom op, but trains what follows it", function()
      local step = grain.custom_op({
         name = "spec_straight_through",
         forward = function(_, x)
            return x:gt(0):to("float32")
         end,
         backward = function(_, grad)
            return grad
         end,
      })
      local model = chain.Sequential({ chain.Linear(2, 2), step, chain.Linear(2, 1) })
      model[1].weight:detach():copy_(tensor({ { 1, -1 }, { 1, -1 } }))
      local x = tensor({ { 2, 3 } })
      for _, imported in ipairs({ round_trip(model, x), (round_trip(round_trip(model, x), x)) }) do
         local loss = imported(x):sum()
         assert.raises("does not hold a custom op's backward", loss.backward, loss)
         imported["1.weight"].requires_grad, imported["1.bias"].requires_grad = false, false
         assert.close({ 1, 0 }, grain.grad(imported(x):sum(), imported["3.weight"]))
      end
   end)

   it("sends no gradient through what else a custom op's forward makes", function()
      local with_extra = grain.custom_op({
         name = "spec_with_extra",
         forward = function(_, x)
            return x * 2, { extra = x * 3 }
         end,
         backward = error,
      })
      local imported = round_trip(function(x)
         return x + select(2, with_extra(x)).extra
      end, grain.ones(1))
      local x = tensor({ 2 }, { requires_grad = true })
      assert.close({ 8, 1 }, { imported(x), grain.grad(imported(x):sum(), x) })
   end)

   it("has the ops of a compiled function, even one that has a plan", function()
      local compiled = grain.compile(grain.relu)
      compiled(grain.ones(2))
      assert.close({ 0, 3 }, round_trip(compiled, grain.ones(2))(tensor({ -2, 3 })))
   end)

   it("keeps frozen parameters frozen, until it is unfrozen", function()
      local model = chain.Sequential({ chain.Linear(2, 2):freeze(), chain.Linear(2, 1) })
      local imported = round_trip(model, grain.ones(1, 2))
      assert.is_false(imported["1.weight"].requires_grad)
      assert.is_true(imported["2.weight"].requires_grad)
      assert.is_true(imported:unfreeze()["1.weight"].requires_grad)
   end)

   it("is refused where the ops would not hold for another input", function()
      local x = grain.ones(2)
      assert.raises("export: the model reads a tensor's values", round_trip, function(input)
         return input * input:max():item()
      end, x)
      assert.raises("export: the model reads a tensor's values", round_trip, function(input)
         local cell = tensor({ 0 })
         cell[1] = input[1]
         return input * cell:item()
      end, x)
      assert.raises("must return tensors or lists of them, not 3", round_trip, function()
         return 3
      end, x)
      assert.equal(2, x:sum():item())
   end)

   it("is refused where a compiled function would be", function()
      local x, calls = grain.ones(2), 0
      assert.raises("export: an exported model cannot call math.random", round_trip, function(input)
         return input * math.random()
      end, x)
      assert.raises("export: an exported model cannot call os.time", round_trip, function(input)
         return input * os.time()
      end, x)
      assert.raises("export: the function changes 'calls'", round_trip, function(input)
         calls = calls + 1
         return input * calls
      end, x)
      assert.close({ 2, 2 }, round_trip(grain.relu, x)(x + 1))
   end)

   it("is refused if it catches an op's error, since another input may raise none", function()
      assert.raises("caught an error, which a graph cannot do: view: ", round_trip, function(x)
         local ok, y = pcall(x.view, x, 3)
         return ok and y or -x
      end, grain.ones(2))
      assert.raises("cannot do: export: the model reads a tensor's values", round_trip, function(x)
         local ok, scale = pcall(x.item, x:sum())
         return x * (ok and scale or 1)
      end, grain.ones(2))
      assert.close({ 1, 1 }, round_trip(grain.relu, grain.ones(2))(grain.ones(2)))
   end)

   it("tells a tensor from the result of an op that returned it unchanged", function()
      local imported = round_trip(function(x)
         return x:squeeze(), x * 2
      end, grain.ones(3, 2))
      local squeezed, doubled = imported(grain.ones(1, 2))
      assert.same({ { 2 }, { 1, 2 } }, { squeezed.shape, doubled.shape })
   end)

   it("keeps the autocast that its forward applies", function()
      local low, full = round_trip(function(x)
         return grain.autocast("bfloat16", grain.matmul, x, x), x:matmul(x)
      end, grain.ones(1, 1))(tensor({ { 1.001 } }))
      assert.same({ "bfloat16", 1, "float32" }, { low.dtype, low:item(), full.dtype })
   end)

   it("keeps autocast off where its forward turns it off, also when exported again", function()
      local function square(x)
         return x:matmul(x) * x:size(1)
      end
      local function model(x)
         local widened = square(x):to("float32")
         return grain.autocast(false, square, x), grain.autocast(false, square, widened), square(x)
      end
      local x = tensor({ { 1 + 2 ^ -10 } }) -- which is 1 in bfloat16
      local once = grain.autocast(false, round_trip, model, x)
      for _, imported in ipairs({ once, (round_trip(once, x)) }) do
         local full, widened, low = grain.autocast("bfloat16", imported, x)
         assert.same({ "float32", "float32", "bfloat16" }, { full.dtype, widened.dtype, low.dtype })
         assert.same({ (1 + 2 ^ -10) ^ 2, 1, 1 }, { full:item(), widened:item(), low:item() })
      end
   end)

   it("is like a symbol in keeping autocast off", function()
      local variable, x = grain.symbol.variable("x"), tensor({ { 1 + 2 ^ -10 } })
      local run = grain.autocast(false, grain.matmul, variable, variable):bind("cpu", { x = x })
      assert.equal((1 + 2 ^ -10) ^ 2, grain.autocast("bfloat16", run.forward, run)[1]:item())
   end)

   it("runs under autocast, even if its forward read a size of a result", function()
      local imported = round_trip(function(x)
         local y = x:matmul(x)
         return y * y:size(1)
      end, grain.ones(1, 1))
      local x = tensor({ { 1.001 } })
      local low = grain.autocast("bfloat16", imported, x)
      assert.same({ "bfloat16", 1 }, { low.dtype, low:item() })
      assert.raises("but got bfloat16", imported, x:to("bfloat16"))
      assert.raises("but got float64", grain.autocast, "bfloat16", imported, x:to("float64"))
   end)

   it("can be exported again", function()
      local model, x = convnet():eval(), grain.randn(3, 1, 4, 4)
      assert.close(model(x), round_trip(round_trip(model, x[{ { 1, 2 } }]), x)(x), 0)
   end)

   it("is refused if its file is not whole", function()
      local model = chain.Linear(2, 2)
      model:save(path)
      assert.raises("it holds no graph", grain.import, path)
      grain.export(model, grain.ones(2), path)
      local content = grain.load(path)
      native.save(path, { "graph", ".weight" }, { content.graph, content.weight })
      assert.raises("it lacks the values of 'bias'", grain.import, path)
      native.save(path, { "graph", ".weight" }, { content.graph, grain.ones(3) })
      assert.raises("'weight' has shape 3, but the graph says 2x2", grain.import, path)
      native.save(path, { "graph" }, { content.graph[{ { 1, 50 } }] })
      assert.raises("the JSON is truncated", grain.import, path)
   end)
end)

describe("a model that is exported with dynamic axes", function()
   local function with_free(axes, model, example)
      grain.export(model, example, path, { dynamic = axes })
      return grain.import(path)
   end

   it("runs at other batch sizes and lengths, as GPT-2 does", function()
      local model =
         grain.models.GPT2({ vocab_size = 11, n_positions = 8, n_embd = 8, n_layer = 2, n_head = 2 })
      for _, example in ipairs({ { 1, 8 }, { 1, 1 }, { 3, 3 } }) do
         local imported = with_free({ { 1, 2 } }, model, grain.randint(0, 11, example))
         for _, shape in ipairs({ { 1, 1 }, { 3, 5 }, { 2, 8 } }) do
            local ids = grain.randint(0, 11, shape)
            assert.close(model:eval()(ids), imported(ids), 0)
            assert.close(model(ids), grain.compile(imported)(ids), 1e-6)
         end
         assert.raises("hold only if 9 <= 8", imported, grain.randint(0, 11, { 1, 9 }))
      end
   end)

   -- The file holds x:sum() / (2 * x:size(1)), for at most 4 elements.
   it("of format 1 still opens", function()
      local imported = grain.import("spec/symbol/dynamic1.h5")
      assert.close({ 1 }, imported(tensor({ 1, 2, 3 })))
      assert.raises("hold only if 5 <= 4", imported, grain.ones(5))
   end)

   it("runs at other sizes in C", function()
      local model =
         grain.models.GPT2({ vocab_size = 5, n_positions = 8, n_embd = 4, n_layer = 1, n_head = 2 })
      grain.export(model, grain.randint(0, 5, { 1, 2 }), path, { dynamic = { { 1, 2 } } })
      local ids = grain.randint(0, 5, { 2, 3 })
      local output, status = run_in_c(path, ids:flatten():totable(), "2x3")
      assert.equal(0, status, output)
      assert.close(model:eval()(ids), loadstring("return {" .. output:gsub(" ", ",") .. "}")(), 1e-5)
   end)

   it("computes with their sizes, and leaves the others plain", function()
      local function model(x)
         local rows, columns = unpack(x.shape)
         local steps = grain.arange(rows):view(rows, 1) + grain.ones({ rows, math.floor(columns) })
         return rows * x[{ { 1, (rows - rows % 2) / 2 } }]:sum() / x:numel(), steps * (-rows) ^ 2
      end
      local imported = with_free({ { 1 } }, model, grain.zeros(4, 2))
      local x = tensor({ { 1, 2 }, { 3, 4 }, { 5, 6 } })
      assert.close({ 1.5, 9, 9, 18, 18, 27, 27 }, { imported(x) })
      assert.close({ 1.5, 9, 9, 18, 18, 27, 27 }, { with_free({ { -2 } }, imported, grain.zeros(6, 2))(x) })
      assert.raises("must have size 2", imported, grain.ones(3, 3))
   end)

   it("may give an op nothing but sizes", function()
      local imported = with_free({ { 1 } }, function(x)
         return x / grain.pow(x:size(1), 0.5)
      end, grain.ones(2))
      assert.close({ 0.5, 0.5, 0.5, 0.5 }, imported(grain.ones(4)))
   end)

   it("cannot pass a size to tonumber, which would give nil", function()
      assert.raises("cannot call tonumber on the size of a dynamic axis", with_free, { { 1 } }, function(x)
         return x:clamp(tonumber(x:size(1)), 9)
      end, grain.ones(2))
      assert.close(
         { 2 },
         with_free({ { 1 } }, function(x)
            return x:sum(2) * tonumber(x:size(2))
         end, grain.ones(3, 2))(tensor({ { 1, 0 } }))
      )
   end)

   it("follows a size that depends on values", function()
      local imported = with_free({ { 1 } }, function(x)
         local chosen = x[x:gt(0)]
         return chosen:sum() / chosen:size(1)
      end, tensor({ 1, 3 }))
      assert.close({ 4 }, imported(tensor({ 2, -1, 4, 6 })))
   end)

   it("is refused at the line that fixes one", function()
      local table_of_3 = grain.ones(3)
      local fixers = {
         function(x)
            return (x:view(3, 2))
         end,
         function(x)
            return x:sum(2) + table_of_3 * 1 + x:sum(2):dot(table_of_3)
         end,
         function(x)
            return x:size(1) == 3 and x or -x
         end,
         function(x)
            return x / math.sqrt(x:size(1))
         end,
         function(x)
            for _ = 1, x:size(1) do
               x = x + 1
            end
            return x
         end,
      }
      for _, fixer in ipairs(fixers) do
         local line = "export_spec.lua:" .. debug.getinfo(fixer, "S").linedefined + 1 .. ":"
         assert.raises(line, with_free, { { 1 } }, fixer, grain.ones(3, 2))
         assert.raises("dynamic", with_free, { { 1 } }, fixer, grain.ones(3, 2))
      end
   end)

   it("must name axes that its inputs have", function()
      assert.raises(
         "names axis 3 of input 1, which has 2",
         with_free,
         { { 3 } },
         grain.relu,
         grain.ones(1, 1)
      )
      assert.raises("axes for 2 inputs, but there are 1", with_free, { {}, {} }, grain.relu, grain.ones(1))
      assert.raises("a list of axes for each input", with_free, { 1 }, grain.relu, grain.ones(1))
   end)
end)
