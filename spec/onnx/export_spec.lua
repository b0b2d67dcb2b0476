-- grain.onnx.export. Its files are read back here; `scripts/compare-onnx exports` runs them in ONNX Runtime.

local exports = require "spec.onnx.exports"
local grain = require "grain"
local rows = require "spec.support.rows"
local system = require "spec.support.system"

local chain, export = grain.chain, grain.onnx.export
local path = system.folder() .. "/model.onnx"

local function assert_runs(case, runs)
   local model = grain.onnx.load(path)
   for _, run in ipairs(runs) do
      local found = { grain.no_grad(model, unpack(run.inputs)) }
      for i, y in ipairs(run.outputs) do
         assert.equal(y.dtype, found[i].dtype, case.name)
         local ok, problem = pcall(assert.close, y, found[i], 1e-4)
         assert(ok, case.name .. ": " .. tostring(problem))
      end
   end
end

local function assert_round_trip(case)
   local runs = exports.runs(case)
   assert.is_true(#runs >= 3)
   export(case.fn, runs[1].inputs, path, { dynamic = case.dynamic })
   assert_runs(case, runs)
end

describe("an ONNX export", function()
   before_each(function()
      grain.seed(1)
   end)

   for _, name in ipairs({ "cnn", "lstm" }) do
      it("of the workload " .. name .. " runs at other sizes", function()
         assert_round_trip(exports.of_workload(name))
      end)
   end

   for _, name in ipairs({ "bert", "llama" }) do
      it("of " .. name .. " runs at other sizes, with padding", function()
         assert_round_trip(exports.of_text_model(name, "spec/models/families/" .. name, name == "llama"))
      end)
   end

   it("of each op gives that op's results, or is refused #long", function()
      local passed = 0
      for family, list in rows.families() do
         for _, case in ipairs(exports.of_rows(list, family)) do
            local runs = case.name:find("_float$") and exports.runs(case) or {}
            if runs[1] and pcall(export, case.fn, runs[1].inputs, path) then
               assert_runs(case, runs)
               passed = passed + 1
            end
         end
      end
      assert.is_true(passed >= 597, passed)
   end)

   it("has the model's names, and those that it is given", function()
      local model =
         chain.Sequential({ chain.Linear(3, 4), grain.relu, chain.Dropout(0.5), chain.Linear(4, 2) })
      export(
         model,
         grain.zeros(1, 3),
         path,
         { dynamic = { { 1 } }, input_names = { "features" }, output_names = { "logits" } }
      )
      local loaded, x = grain.onnx.load(path), grain.randn(5, 3)
      assert.same({ { "features" }, { "logits" } }, { loaded.inputs, loaded.outputs })
      assert.close(model[4].weight, loaded:parameter_table()["4.weight"], 0)
      assert.close(model:eval()(x), loaded(x))
      assert.raises(
         "are named 'a'",
         export,
         model,
         x,
         path,
         { input_names = { "a" }, output_names = { "a" } }
      )
      assert.raises("has 2 names, but there are 1", export, model, x, path, { output_names = { "a", "b" } })
   end)

   it("may keep its weights in a second file", function()
      local model, x = chain.Linear(100, 50), grain.randn(2, 100)
      export(model, x, path, { external_data = true })
      assert.equal(100 * 50 * 4, #system.read(path .. ".data"))
      assert.close(model(x), grain.onnx.load(path)(x), 1e-5)
   end)

   it("follows writes through views", function()
      export(function(x)
         local y = x * 2
         local row = y[1]
         y:narrow(2, 2, 1):add_(10)
         return row, y
      end, grain.zeros(2, 2), path, { dynamic = { { 1 } } })
      assert.close(
         { 2, 14, 2, 14, 6, 18, 10, 22 },
         { grain.onnx.load(path)(grain.tensor({ { 1, 2 }, { 3, 4 }, { 5, 6 } })) }
      )
   end)

   it("fails at a size for which the model took another branch", function()
      export(function(x)
         return x:size(1) < 4 and x + 1 or x - 1
      end, grain.zeros(2), path, { dynamic = { { 1 } } })
      assert.close({ 1, 1, 1 }, grain.onnx.load(path)(grain.zeros(3)))
      assert.raises("exported only for size < 4", grain.onnx.load(path), grain.zeros(4))
   end)

   --- Exports `fn` of a 1 x 1 x `length` signal, and compares it with the file at the lengths up to `last`.
   local function assert_at_lengths(fn, length, first, last)
      export(fn, grain.randn(1, 1, length), path, { dynamic = { { 3 } } })
      local loaded = grain.onnx.load(path)
      for other = first, last do
         local x = grain.randn(1, 1, other)
         assert.same({ unpack(fn(x).shape) }, { unpack(loaded(x).shape) })
         assert.close(fn(x), loaded(x), 1e-6)
      end
   end

   it("rounds the size of a strided result as the model does, at every length", function()
      for _, stride in ipairs({ 2, 16 }) do
         assert_at_lengths(function(x)
            return x[{ {}, {}, { 2, -4, stride } }]
         end, 45, 20, 55)
         assert_at_lengths(function(x)
            return grain.max_pool1d(x, stride, { ceil_mode = true })
         end, 40, 20, 55)
      end
      assert_at_lengths(function(x)
         return x:unfold_axis(3, 100, 80)
      end, 300, 255, 265)
   end)

   it("fails at a size that would split into another number of pieces", function()
      export(function(x)
         return x:split(5, 1)
      end, grain.zeros(8), path, { dynamic = { { 1 } } })
      assert.close({ 5 }, (select(2, grain.onnx.load(path)(grain.arange(6):to("float32")))))
      assert.raises("exported only for a split into 2", grain.onnx.load(path), grain.zeros(11))
   end)

   it("keeps the numbers that float16 cannot hold", function()
      local x = grain.tensor({ 512, -1024 }, { dtype = "float16" })
      export(function(y)
         return y / 2 ^ 17, y * 2 ^ -26 * 2 ^ 17
      end, x, path)
      local quotient, product = grain.onnx.load(path)(x)
      assert.same({ { 2 ^ -8, -2 ^ -7 }, { 1, -2 } }, { quotient:totable(), product:totable() })
   end)

   it("keeps the digits of erfc's tail", function()
      local x = grain.tensor({ -3, 1, 2.1, 5, 9 })
      export(function(y)
         return grain.erfc(y):log()
      end, x, path)
      -- math.log(math.erfc(x)) in Python
      assert.close(
         { 0.6931361, -1.8496055, -5.8160110, -27.2008895, -83.7756699 },
         grain.onnx.load(path)(x),
         1e-5
      )
   end)

   it("has a layer's other activations", function()
      local model = chain.LSTM(2, 3, { gate_activation = "hard_sigmoid" })
      local x = grain.randn(2, 4, 2)
      export(function(y)
         return (model(y))
      end, x, path)
      assert.close((model(x)), grain.onnx.load(path)(x), 1e-5)
   end)

   it("names the op that it cannot write, and leaves the old file", function()
      system.write(path, "old")
      assert.raises(
         "(lgamma): it cannot be written with ONNX's operators",
         export,
         grain.lgamma,
         grain.ones(2),
         path
      )
      assert.raises("differ with the sizes", export, function(x)
         return grain.adaptive_max_pool2d(x, 3)
      end, grain.ones(1, 1, 7, 7), path, { dynamic = { { 3 } } })
      assert.equal("old", system.read(path))
   end)
end)
