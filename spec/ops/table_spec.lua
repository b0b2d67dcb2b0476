-- Runs the op table (spec/ops/rows/) through the harness, on GRAIN_TEST_DEVICE or the CPU.

local harness = require "spec.support.harness"
local rows = require "spec.support.rows"
local system = require "spec.support.system"

local device, covered = os.getenv("GRAIN_TEST_DEVICE") or "cpu", {}

for family, list in rows.families() do
   describe("the op table's " .. family .. ":", function()
      local references = harness.expected(family)
      for _, row in ipairs(list) do
         covered[row[1]] = true
         it(("#kernels %s as %s"):format(row[1], row.torch or row.elsewhere), function()
            if row.elsewhere then
               assert.matches("[.:]" .. row[1] .. "%f[^%w_]", system.read(row.elsewhere))
               return
            end
            local subject = harness.subject(row, references, device)
            if subject:is_refused() then
               return
            end
            subject:check_values()
            subject:check_broadcast()
            subject:check_in_place()
         end)
      end

      it("#long first and second derivatives agree with finite differences", function()
         for _, row in ipairs(list) do
            local subject = not row.elsewhere and harness.subject(row, references, device)
            if subject and not subject:is_refused() then
               local ok, problem = pcall(subject.check_differences, subject)
               assert(ok, ("%s as %s: %s"):format(row[1], row.torch, tostring(problem)))
            end
         end
      end)
   end)
end

it("the op table has a row for every op", function()
   local missing = {}
   for name in pairs(require("grain.tensor.ops").documented) do
      missing[#missing + 1] = not (covered[name] or covered[name:gsub("_$", "")]) and name or nil
   end
   assert.same({}, missing)
end)
