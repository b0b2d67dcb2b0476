-- Runs every row of the op table as a symbol, through JSON, and as an exported model.

local grain = require "grain"
local harness = require "spec.support.harness"
local rows = require "spec.support.rows"
local system = require "spec.support.system"

local symbol = grain.symbol
local device = os.getenv("GRAIN_TEST_DEVICE") or "cpu"

-- How many results these give depends on the input's shape, so a symbol must be told.
local UNCOUNTED = { chunk = true, split = true, unbind = true }

--- Some rows prepare an op's input by its shape. While `fn` runs, symbols tell them that.
local function with_shapes(variable, fn, ...)
   local meta = getmetatable(variable)
   local index, fields = meta.__index, { dtype = "float32", device = device }
   function fields.size(x, axis)
      local shape = select(2, x:infer_shape())[1]
      return shape[axis > 0 and axis or #shape + 1 + axis]
   end
   function meta.__index(x, key)
      return fields[key] or index(x, key)
   end
   local outcome = { pcall(fn, ...) }
   meta.__index = index
   return select(2, assert(unpack(outcome)))
end

local function symbol_of(subject, inputs, count)
   local variables = {}
   for i, x in ipairs(inputs) do
      variables[i] = symbol.variable("x" .. i, { shape = subject.row.call and x.shape })
   end
   local outputs = subject.row.call and { with_shapes(variables[1], subject.run, unpack(variables)) }
      or { subject.run(unpack(variables)) }
   if UNCOUNTED[subject.row[1]] and #outputs ~= count then
      outputs = { outputs[1]:results(count) }
   end
   return symbol.from_json(symbol.group(outputs):to_json())
end

--- The results and then the gradients, as the harness lists them. It runs twice, so the second time
--- is a replay.
local function through_executor(subject, inputs, leaves)
   local eager = { subject.run(unpack(inputs)) }
   local net = symbol_of(subject, inputs, #eager)
   local used, bound, shapes, dtypes, requests = {}, {}, {}, {}, {}
   for _, field in ipairs({ "inputs", "auxiliaries" }) do
      bound[field] = {}
      for _, name in ipairs(net["list_" .. field](net)) do
         local x = inputs[tonumber(name:sub(2))]
         used[x], bound[field][name], shapes[name], dtypes[name] = name, x, x.shape, x.dtype
         requests[name] = x.requires_grad and not subject.skip.gradient and "write" or nil
      end
   end

   local known, problem, inferred = pcall(net.infer_shape, net, shapes, { dtypes = dtypes })
   local run = net:bind(device, bound.inputs, { grad_req = requests, auxiliaries = bound.auxiliaries })
   local results, heads, differentiable = nil, {}, false
   for i, y in ipairs(eager) do
      heads[i] = ((grain.arange(y:numel()) * 7 % 11 - 4) / 4):view(y.shape):to(y.dtype, y.device)
      differentiable = differentiable or y.requires_grad
      if known then
         assert.same(y.shape, inferred[i])
      else
         assert.matches("depends on a tensor's values", problem, 1, true)
      end
   end
   for _ = 1, 2 do
      results = run:forward(nil, { train = true })
      run:backward(heads)
   end
   for _, leaf in ipairs(differentiable and not subject.skip.gradient and leaves or {}) do
      results[#results + 1] = used[leaf] and run.grads[used[leaf]] or leaf:zeros_like()
   end
   return results
end

local path = system.folder() .. "/row.h5"

local function check_export(subject)
   local function model(_, ...)
      return subject.run(...)
   end
   local function arguments()
      return { grain.zeros(1), unpack((subject:inputs(rows.case(subject.row, "float"), "float32"))) }
   end
   grain.export(model, arguments(), path)
   assert.close({ model(unpack(arguments())) }, { grain.import(path)(unpack(arguments())) }, 1e-5)
end

for family, list in rows.families() do
   describe("the op table's " .. family .. " as symbols:", function()
      local references = harness.expected(family)
      for _, row in ipairs(list) do
         if row.torch then
            it(("%s as %s"):format(row[1], row.torch), function()
               local subject = harness.subject(row, references, device)
               if subject:is_refused() then
                  return
               end
               -- With no symbol among its arguments, an op just runs.
               if rows.case(row, "float").inputs[1] then
                  subject.evaluate = through_executor
                  subject:against_torch("float", "float32")
               end
               check_export(subject)
            end)
         end
      end
   end)
end
