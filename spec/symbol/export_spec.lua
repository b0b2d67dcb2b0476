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
local function run_in_c(file, numbers)
   local program = system.quote(os.getenv("GRAIN_BUILD") .. "/run_model")
   return system.run(("echo %s | %s %s"):format(table.concat(numbers, " "), program, system.quote(file)))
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

   it("is refused where the ops would not hold for another input", function()
      local x, compiled = grain.ones(2), grain.compile(grain.relu)
      assert.raises("export: the model reads a tensor's values", round_trip, function(input)
         return input * input:max():item()
      end, x)
      assert.raises("export: the model reads a tensor's values", round_trip, function(input)
         local cell = tensor({ 0 })
         cell[1] = input[1]
         return input * cell:item()
      end, x)
      compiled(x)
      assert.raises("a compiled function, which are not ops", round_trip, compiled, x)
      assert.raises("must return tensors or lists of them, not 3", round_trip, function()
         return 3
      end, x)
      assert.equal(2, x:sum():item())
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
