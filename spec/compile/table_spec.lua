-- Every row of the op table, replayed from a plan that was traced on other values.

local grain = require "grain"
local harness = require "spec.support.harness"
local rows = require "spec.support.rows"

local device = os.getenv("GRAIN_TEST_DEVICE") or "cpu"

for family, list in rows.families() do
   it("#kernels the op table's " .. family .. " compile", function()
      local references = harness.expected(family)
      for _, row in ipairs(list) do
         local subject = row.torch
            and harness.subject(row, references, device, function(fn)
               return function(...)
                  local inputs, compiled, real = { ... }, grain.compile(fn), {}
                  for i, x in ipairs(inputs) do
                     real[i] = x:detach():clone()
                     x:detach():copy_(x.requires_grad and real[i] * 0.99 or real[i])
                  end
                  local traced, problem = pcall(compiled, ...)
                  for i, x in ipairs(inputs) do
                     x:detach():copy_(real[i])
                  end
                  -- An op whose result's shape depends on values must refuse, and so must a row that
                  -- makes a chain, whose op has a row of its own.
                  local refusal = row.call and "its Lua code runs only once"
                     or "cannot read a tensor's values"
                  assert(traced or problem:find(refusal, 1, true), problem)
                  return (traced and compiled or fn)(...)
               end
            end)
         if subject and not subject:is_refused() then
            local ok, problem = pcall(subject.against_torch, subject, "float", "float32")
            assert(ok, row.torch .. ": " .. tostring(problem))
         end
      end
   end)
end
