-- Writes, into the folder that it is given, the files that `fixtures.py check` reads.

local entries = require "grain.core.entries"
local grain = require "grain"

local folder, inputs, outputs = arg[1], grain.load("spec/exchange/fixtures/outputs.npz"), {}

for name, model in entries(dofile("spec/exchange/models.lua")()) do
   for _, parameter in ipairs(model:parameters()) do
      parameter:detach():uniform_(-1, 1)
   end
   local x = inputs[name .. ".x"]
   model:train()(x) -- moves the running statistics
   outputs[name .. ".x"], outputs[name .. ".y"] = x, model:eval()(x)
   model:save(("%s/%s.safetensors"):format(folder, name))
end
grain.save(outputs, folder .. "/outputs.npz")

local arrays = {}
for dtype in ("bool uint8 int8 int16 int32 int64 float16 float32 float64"):gmatch("%S+") do
   arrays[dtype] = grain.arange(0, 6):view(2, 3):to(dtype):transpose(1, 2)
end
grain.save(arrays, folder .. "/dtypes.npz")
grain.save(arrays, folder .. "/dtypes.safetensors")
grain.save(grain.arange(0, 3), folder .. "/range.npy")
grain.save({}, folder .. "/nothing.npz")
