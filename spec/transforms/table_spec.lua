-- vmap against a plain loop, over every row of the op table: results, each sample's gradients, and the
-- gradients of the whole. And the forward mode of `jacobian` against the reverse one.

local grain = require "grain"
local harness = require "spec.support.harness"
local rows = require "spec.support.rows"
local set_of = require("grain.core.check").set_of

local SAMPLES = 3
local TOLERANCES = { float32 = 1e-4, float64 = 1e-9 }

--- The ops that may need a mapped tensor's values on the host, since those decide the shape of their result.
local READS_VALUES = set_of({
   "bincount",
   "masked_select",
   "nonzero",
   "one_hot",
   "repeat_interleave",
   "unique",
   "unique_consecutive",
})
--- Those that write into an input, besides the ones whose names say so.
local WRITES = set_of({ "x[key] = v", "put_by_all", "batch_norm", "instance_norm" })

--- The error that vmap may give for a row, if any.
local function refusal_of(name, inputs, only, problem)
   local has_mask = false
   for _, x in ipairs(inputs) do
      has_mask = has_mask or x.dtype == "bool"
   end
   if only and (WRITES[name] or name:find("_$")) and problem:find("a tensor that they share") then
      return "a tensor that they share"
   end
   return (READS_VALUES[name] or has_mask and name:find("^x%[")) and "a value for each sample of a vmap"
end

--- The samples of an input. They stay within the range, and keep the structure, that the row chose.
local function samples_of(x, input, is_fixed)
   local list = {}
   for i = 1, SAMPLES do
      list[i] = input.kind == "float" and not is_fixed and x:detach() * (1 - (i - 1) / 32)
         or i == 2 and not is_fixed and x:flip()
         or x:detach()
   end
   return grain.stack(list)
end

local function weighted_sum(results)
   local total
   for _, y in ipairs(results) do
      local weights = (grain.arange(y:numel()) % 5 - 1.5):view(y.shape)
      total = y.requires_grad and (total or 0) + (y * weights):sum() or total
   end
   return total
end

local function with_gradients(results, inputs, has_gradient)
   local total, leaves = has_gradient and weighted_sum(results), {}
   for _, x in ipairs(inputs) do
      leaves[#leaves + 1] = x.requires_grad and x or nil
   end
   local grads = total
      and leaves[1]
      and { grain.grad(total, leaves, { allow_unused = true, retain_graph = true }) }
   for i, leaf in ipairs(grads and leaves or {}) do
      results[#results + 1] = (grads[i] or leaf:zeros_like()):detach()
   end
   return results
end

local function loop(fn, options)
   return function(...)
      local inputs, columns = { ... }, {}
      for sample = 1, SAMPLES do
         local own = {}
         for i, x in ipairs(inputs) do
            own[i] = options.in_axes[i] and x[sample] or x
         end
         for i, y in ipairs(fn(unpack(own))) do
            columns[i] = columns[i] or {}
            columns[i][sample] = y
         end
      end
      for i, column in ipairs(columns) do
         columns[i] = grain.stack(column)
      end
      return columns
   end
end

--- Maps the input `only`, or all of them.
local function compare(subject, case, dtype, only)
   local inputs, axes, has_gradient = subject:inputs(case, dtype), {}, not subject.skip.gradient
   local fixed = {}
   rows.arguments(subject.row, function(input, number)
      fixed[number] = input.values and (input.kind ~= "float" or input.is_constant)
   end)
   for i, x in ipairs(inputs) do
      axes[i] = (only or i) == i and 1
      inputs[i] = axes[i] and samples_of(x, case.inputs[i], fixed[i]) or x
      inputs[i].requires_grad = x.requires_grad
   end
   local function run(map)
      local results = map(function(...)
         return with_gradients({ subject.run(...) }, { ... }, has_gradient)
      end, { in_axes = axes })(unpack(inputs))
      return with_gradients(results, inputs, has_gradient)
   end
   local ok, found = pcall(run, grain.vmap)
   local refusal = not ok and refusal_of(subject.row[1], inputs, only, found)
   if refusal then
      return assert.matches(refusal, found, 1, true)
   end
   local label, expected = ("%s, mapping %s"):format(dtype, only or "all"), run(loop)
   assert(ok, label .. ": " .. tostring(found))
   assert.equal(#expected, #found, label)
   for i, y in ipairs(expected) do
      assert.same({ y.shape, y.dtype }, { found[i].shape, found[i].dtype }, label)
      local close = { rtol = TOLERANCES[dtype], atol = TOLERANCES[dtype], equal_nan = true }
      assert(found[i]:allclose(y, close), ("%s: value %d differs"):format(label, i))
   end
end

local function compare_modes(subject, case)
   local inputs, leaves = subject:inputs(case, "float64"), {}
   for i, x in ipairs(inputs) do
      leaves[i] = x.requires_grad and x or false
   end
   local function run(given)
      local arguments, results = {}, { grain.zeros(1) }
      for i, x in ipairs(inputs) do
         arguments[i] = given[i] or x
      end
      for _, y in ipairs({ subject.run(unpack(arguments)) }) do
         results[#results + 1] = y.requires_grad and y or nil
      end
      return results
   end
   leaves[#leaves + 1] = grain.zeros(1) -- so that there is always an input, and a result
   assert.close(grain.jacobian(run, leaves), grain.jacobian(run, leaves, { mode = "forward" }), 1e-6)
end

for family, list in rows.families() do
   describe("vmap is a loop, for the op table's " .. family .. ":", function()
      for _, row in ipairs(list) do
         local case = not row.elsewhere and rows.case(row, "float")
         if case and case.inputs[1] then
            it(("%s as %s"):format(row[1], row.torch), function()
               local subject = harness.subject(row, nil, "cpu")
               compare(subject, case, "float64")
               compare(subject, case, "float32")
               if not subject.skip.gradient then
                  compare_modes(subject, case)
               end
               for only = 1, case.inputs[2] and #case.inputs or 0 do
                  compare(subject, case, "float32", only)
               end
            end)
         end
      end
   end)
end
