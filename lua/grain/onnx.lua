-- `grain.onnx`: loading ONNX models as chains, and exporting chains as ONNX models.

local lazy = require "grain.core.lazy"

return lazy({}, {
   name = "onnx",
   submodules = {},
   members = { ["grain.onnx.load"] = { "load" }, ["grain.onnx.export"] = { "export" } },
})
