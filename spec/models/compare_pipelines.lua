-- Compares the pipelines with the results of published models, in a file that pipelines.py wrote.

local cases = require "spec.models.pipeline_cases"
local grain = require "grain"

local has_failed = false
for _, case in ipairs(grain.data.read_json(arg[1])) do
   local ok, gap = pcall(cases.run, case)
   print(("%s, %s: %s"):format(case.model, case.name, ok and ("%.1e"):format(gap) or gap))
   has_failed = has_failed or not (ok and gap < 1e-3)
end
os.exit(has_failed and 1 or 0)
