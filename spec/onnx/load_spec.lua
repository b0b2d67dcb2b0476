-- grain.onnx.load, on other tools' files. The expected values are ONNX Runtime's and PyTorch's.

local fixtures = require "spec.onnx.fixtures"
local grain = require "grain"
local system = require "spec.support.system"

local function load(name)
   return grain.onnx.load(fixtures.path(name))
end

local function assert_outputs(name, model, tolerance)
   local expected, found = fixtures.tensors(name, "out"), { model(unpack(fixtures.tensors(name, "in"))) }
   assert.equal(#expected, #found)
   for i, y in ipairs(expected) do
      assert.equal(y.dtype, found[i].dtype)
      assert.close(y, found[i], tolerance or 1e-5)
   end
end

local function squares(model)
   return model(unpack(fixtures.tensors("encoder", "in"))):square():sum()
end

describe("a loaded ONNX model", function()
   for _, name in ipairs(fixtures.NAMES) do
      it("gives ONNX Runtime's results for " .. name, function()
         assert_outputs(name, load(name))
      end)
   end

   it("names its inputs and outputs, and checks what it is given", function()
      local model = load("classifier")
      assert.same(
         { { "x" }, { "chosen", "halved", "history", "total", "totals", "called" } },
         { model.inputs, load("control").outputs }
      )
      assert.raises("takes 1 inputs (x), not 0", model)
      assert.raises("2x8x8", model, grain.zeros(1, 3, 8, 8))
      assert.raises("float32", model, grain.zeros({ 1, 2, 8, 8 }, { dtype = "int64" }))
   end)

   it("loads from a string, unless its weights are in another file", function()
      assert_outputs("encoder", grain.onnx.load({ bytes = system.read(fixtures.path("encoder")) }))
      assert.raises(
         "must be loaded by its path",
         grain.onnx.load,
         { bytes = system.read(fixtures.path("convnet")) }
      )
   end)

   it("does not take a division of integers for attention's scale", function()
      local node = fixtures.node
      local path = fixtures.write({
         node("k = Cast x", { to = 7 }),
         node("q = Div k two"),
         node("products = MatMul q k"),
         node("scores = Cast products", { to = 1 }),
         node("weights = Softmax scores"),
         node("y = MatMul weights x"),
      }, { initializers = { { name = "two", data_type = 7, int64_data = { 2 } } } })
      -- The scores are { 0, 0 } and { 1, 0 }.
      local share = math.exp(1) / (math.exp(1) + 1)
      assert.close(
         { 2, 0.5, share + 3 * (1 - share), 1 - share },
         grain.onnx.load(path)(grain.tensor({ { 1, 0 }, { 3, 1 } }))
      )
   end)

   it("compiles", function()
      for _, name in ipairs({ "encoder", "encoder11", "encoder-int8", "convnet", "recurrent" }) do
         local compiled = grain.compile(load(name))
         for _ = 1, 3 do
            assert_outputs(name, function(...)
               return grain.no_grad(compiled, ...)
            end)
         end
      end
   end)

   it("runs a convolution, an add and a ReLU as one kernel, unless it needs a gradient", function()
      local model, used = load("residual"), {}
      local rows = grain.profile(function()
         grain.no_grad(assert_outputs, "residual", model)
      end, { print = false, trace = false })
      for _, row in ipairs(rows) do
         used[row.op] = row.calls
      end
      assert.same({ 1, 1, 1 }, { used.convolve_then_relu, used.convolve_then_add_then_relu, used.convolve })
      assert.is_true(model(grain.ones(1, 2, 6, 6)).requires_grad)
   end)

   it("is not compiled if it branches on its data", function()
      assert.raises("compile", grain.compile(load("control")), unpack(fixtures.tensors("control", "in")))
   end)

   for _, name in ipairs({ "encoder", "encoder11" }) do
      it("reaches the fused kernels from " .. name, function()
         local model, used = load(name), {}
         for _, row in
            ipairs(grain.profile(function()
               grain.no_grad(squares, model)
            end, { print = false, trace = false }))
         do
            used[row.op] = true
         end
         assert.same({ true, true, true }, { used.attend, used.standardize, used.gelu_erf })
         assert.is_nil(used.softmax or used.erf or used.sqrt)
      end)

      it("has PyTorch's names and gradients from " .. name, function()
         local model, expected = load(name), fixtures.tensors("encoder", "gradients")
         squares(model):backward()
         local parameters = model:parameter_table()
         assert.close(expected[1]:t(), parameters["qkv.weight"].grad, 1e-4)
         assert.close(expected[2], parameters["norm.bias"].grad, 1e-4)
         assert.close(expected[3], parameters["embedding.weight"].grad, 1e-4)
      end)
   end

   it("is fine-tuned, saved and loaded", function()
      local model, path = load("convnet"), system.folder() .. "/weights.h5"
      local x, labels = fixtures.tensors("convnet", "in")[1], grain.tensor({ 2, 0, 1 }, { dtype = "int64" })
      local loader = grain.data.loader({ x, labels }, { batch_size = 3 })
      grain.fit(model, {
         data = loader,
         loss = grain.nll_loss,
         optimizer = grain.optim.Adam(model, { lr = 0.02 }),
         epochs = 20,
         progress = false,
      })
      assert.is_true(grain.nll_loss(model(x), labels):item() < 0.05)
      model:save(path)
      local restored = load("convnet")
      restored:load(path)
      assert.close(model(x), restored(x), 0)
   end)

   it("takes quantised weights, and adapters", function()
      local model = grain.quantize(load("encoder"), "int8")
      assert.matches("int8", tostring(model.qkv))
      assert_outputs("encoder", model, 0.02)
      grain.lora(model, { rank = 2, targets = { "qkv" } })
      squares(model):backward()
      assert.is_true(model.qkv.lora.B.grad:abs():sum():item() > 0)
   end)

   it("is exported again, in either format", function()
      for _, name in ipairs({ "encoder", "encoder-int8", "convnet", "recurrent", "classifier-qdq" }) do
         local inputs, path = fixtures.tensors(name, "in"), system.folder() .. "/again"
         grain.export(load(name), inputs, path)
         assert_outputs(name, grain.import(path))
         grain.onnx.export(load(name), inputs, path)
         assert_outputs(name, grain.onnx.load(path))
      end
   end)
end)

describe("an ONNX file", function()
   local GRAIN, path = "luajit lua/grain/cli/command.lua ", fixtures.path("classifier")

   it("is listed by grain inspect", function()
      local output, status = system.run(GRAIN .. "inspect " .. path)
      assert.equal(0, status, output)
      assert.matches("input: x[^\n]*x2x8x8", output)
      assert.matches("0%.weight[^\n]*4x2x3x3", output)
      assert.raises("grain.onnx.load", grain.load, path)
   end)

   it("is run by grain run", function()
      local folder = system.folder()
      grain.save(fixtures.tensors("classifier", "in")[1], folder .. "/x.npy")
      assert.same(
         { "", 0 },
         { system.run(("%s run %s %s/x.npy --output %s/y.npy"):format(GRAIN, path, folder, folder)) }
      )
      assert.close(fixtures.tensors("classifier", "out")[1], grain.load(folder .. "/y.npy"), 1e-5)
      assert.matches("a tensor for each of: x", (system.run(GRAIN .. "run " .. path)))
   end)

   it("is run by a C program", function()
      local numbers = table.concat(fixtures.tensors("classifier", "in")[1]:flatten():totable(), " ")
      local output, status =
         system.run(("echo %s | %s/run_model %s 3x2x8x8"):format(numbers, os.getenv("GRAIN_BUILD"), path))
      assert.equal(0, status, output)
      assert.close(
         fixtures.tensors("classifier", "out")[1]:totable(),
         loadstring("return {" .. output:gsub(" ", ",") .. "}")(),
         1e-5
      )
   end)
end)
