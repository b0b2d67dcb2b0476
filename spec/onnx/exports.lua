-- What is exported to ONNX by the specs and by compare_exports.py.
--
-- A case has a `name`, a function `fn`, the `dynamic` axes, and `inputs(n)`: the example for 1, and others
-- after.

local grain = require "grain"
local rows = require "spec.support.rows"

local exports = {}

local DTYPES = { index = "int64", mask = "bool" }

--- The row with every axis of the size `free` dynamic. Its other inputs have that many more: 3, 8 and, if it
--- can, 1.
local function row_case(row, name, variant, free)
   local case, op, dynamic =
      rows.case(row, variant), row.call or grain[row[1]] or require("grain.tensor.ops")[row[1]], {}
   for i, input in ipairs(case.inputs) do
      dynamic[i] = {}
      for axis, size in ipairs(input.shape) do
         dynamic[i][#dynamic[i] + 1] = size == free and axis or nil
      end
   end
   local function inputs(n)
      local tensors, size = {}, free and ({ free, free + 3, 2 * free + 5, 1 })[n]
      for i, input in ipairs(case.inputs) do
         local dtype = DTYPES[input.kind] or variant == "integer" and "int32" or "float32"
         local x = grain.tensor(input.values, { dtype = dtype }):view(input.shape)
         for _, axis in ipairs(dynamic[i]) do
            x = x:index_select(axis, grain.arange(size) % free)
         end
         tensors[i] = x
      end
      return (n == 1 or size) and tensors or nil
   end
   local function fn(...)
      local given = { ... }
      local arguments = rows.arguments(row, function(_, number)
         return given[number]
      end)
      return op(unpack(arguments, 1, table.maxn(row) - 1))
   end
   return { name = name, op = row[1], fn = fn, dynamic = dynamic, inputs = inputs }
end

--- Each row of the op table that takes a tensor: as it is, with integers, and with each of its sizes dynamic.
function exports.of_rows(list, family)
   local cases = {}
   for number, row in ipairs(list) do
      local inputs, name, sizes =
         row.torch and rows.case(row, "float").inputs or {}, ("%s%d_%s"):format(family, number, row[1]), {}
      for _, variant in ipairs(inputs[1] and { "float", "integer" } or {}) do
         cases[#cases + 1] = row_case(row, name .. "_" .. variant, variant)
      end
      for _, input in ipairs(inputs) do
         for _, size in ipairs(input.shape) do
            cases[#cases + 1] = size > 1
                  and not sizes[size]
                  and row_case(row, name .. "_free" .. size, "float", size)
               or nil
            sizes[size] = true
         end
      end
   end
   return cases
end

local BATCHES, LENGTHS = { 2, 1, 5, 3 }, { 6, 11, 1, 20 }

local function ids(n)
   return grain.randint(3, 20, { BATCHES[n], LENGTHS[n] })
end

--- Ids, and a mask that hides the start or the end of some rows.
local function padded(n, at_start)
   local lengths = grain.randint(1, LENGTHS[n] + 1, { BATCHES[n], 1 })
   local mask = grain.arange(LENGTHS[n]):lt(lengths):to("int64")
   return { ids(n), at_start and mask:flip(2) or mask }
end

--- A model of spec/models/families or of the hub, on padded batches. Only real tokens' results are kept.
function exports.of_text_model(name, path, at_start)
   local model = grain.models.from_pretrained(path)
   return {
      name = name,
      model = model,
      dynamic = { { 1, 2 }, { 1, 2 } },
      fn = function(x, mask)
         return model(x, { mask = mask }) * mask:unsqueeze(-1)
      end,
      inputs = function(n)
         return BATCHES[n] and padded(n, at_start)
      end,
   }
end

--- One of the benchmark's workloads. Those on text have a free length if the model allows.
function exports.of_workload(name)
   local model, example = dofile("bench/workloads.lua")[name]()
   local function inputs(n)
      local shape = { unpack(example.shape) }
      shape[1] = BATCHES[n]
      return shape[1]
         and {
            name == "lstm" and ids(n) or name == "gpt" and grain.randint(0, 65, shape) or grain.randn(shape),
         }
   end
   return {
      name = name,
      fn = model:eval(),
      dynamic = { name == "lstm" and { 1, 2 } or { 1 } },
      inputs = inputs,
   }
end

--- Each set of inputs that the case's function accepts, with its results, if those have the example's number
--- and ranks.
function exports.runs(case)
   local runs = {}
   for n = 1, 4 do
      local inputs, copies = case.inputs(n), {}
      for i, x in ipairs(inputs or {}) do
         copies[i] = x:clone()
      end
      local results = inputs and { pcall(grain.no_grad, case.fn, unpack(copies)) } or {}
      local is_alike = n == 1 or runs[1] and #runs[1].outputs == #results - 1
      for i, y in ipairs(n > 1 and is_alike and results[1] and runs[1].outputs or {}) do
         is_alike = is_alike and y.ndim == results[i + 1].ndim
      end
      runs[#runs + 1] = results[1] and is_alike and { inputs = inputs, outputs = { unpack(results, 2) } }
         or nil
   end
   return runs
end

return exports
