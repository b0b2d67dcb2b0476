-- Loaded ONNX models on a GPU.

local fixtures = require "spec.onnx.fixtures"
local gpu = require "spec.support.gpu"
local grain = require "grain"

if not gpu.wanted then
   return
end

describe("a loaded ONNX model on a GPU", function()
   for _, name in ipairs({ "encoder", "convnet", "recurrent", "control", "classifier-qdq" }) do
      it("gives ONNX Runtime's results for " .. name, function()
         local model = grain.onnx.load(fixtures.path(name)):to("cuda")
         gpu.assert_near(
            fixtures.tensors(name, "out"),
            { model(unpack(fixtures.tensors(name, "in", "cuda"))) },
            gpu.TOLERANCES.float32
         )
      end)
   end
end)
