-- `grain.fft`: Fourier transforms.

---@class grain.fft
---@field [string] fun(...): ...
local fft = require "grain.tensor.op_namespace"("fft")

return fft
