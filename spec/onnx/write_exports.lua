-- grain's side of compare_exports.py. In the folder that it is given, it writes NAME.onnx, and
-- NAME.N.in.safetensors and NAME.N.out.safetensors for each run; or else NAME.error. It leaves out what
-- grain.export refuses too.

local exports = require "spec.onnx.exports"
local grain = require "grain"
local rows = require "spec.support.rows"
local system = require "spec.support.system"

local folder, pattern = arg[1], arg[2] or ""

local function save(tensors, path)
   local named = {}
   for i, x in ipairs(tensors) do
      named["x" .. i] = x:clone()
   end
   grain.save(named, path)
end

local function write(case)
   local stem, runs, options = folder .. "/" .. case.name, exports.runs(case), { dynamic = case.dynamic }
   assert(runs[3] or case.op, case.name .. " does not run")
   local ok, problem = pcall(grain.onnx.export, case.fn, runs[1] and runs[1].inputs, stem .. ".onnx", options)
   if
      not ok
      and runs[1]
      and (not case.op or pcall(grain.export, case.fn, runs[1].inputs, stem .. ".h5", options))
   then
      system.write(stem .. ".error", (problem:gsub("^.-:%d+: ", "")))
   end
   for n, run in ipairs(ok and runs or {}) do
      save(run.inputs, ("%s.%d.in.safetensors"):format(stem, n))
      save(run.outputs, ("%s.%d.out.safetensors"):format(stem, n))
   end
end

local function consider(name, make, ...)
   if name:find(pattern) then
      grain.seed(1)
      write(make(...))
   end
end

for name in ("tiny mlp cnn resnet lstm gpt"):gmatch("%S+") do
   consider("model " .. name, exports.of_workload, name)
end
for name in
   ("bert roberta-masked distilbert-masked gpt2-untied llama llama-yarn mistral qwen2 qwen3"):gmatch("%S+")
do
   consider(
      "model " .. name,
      exports.of_text_model,
      name,
      "spec/models/families/" .. name,
      not name:find("bert")
   )
end
consider("published MiniLM", exports.of_text_model, "MiniLM", "sentence-transformers/all-MiniLM-L6-v2")
consider("published SmolLM2", exports.of_text_model, "SmolLM2", "HuggingFaceTB/SmolLM2-135M-Instruct", true)
for family, list in rows.families() do
   for _, case in ipairs(exports.of_rows(list, family)) do
      consider("op " .. case.name, function()
         return case
      end)
   end
end
