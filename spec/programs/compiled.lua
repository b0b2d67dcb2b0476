-- A plan traced on a program's inputs must, on other inputs, give the values that an eager call gives.

local grain = require "grain"
local plans = require "grain.ffi.plans"
local records = require "spec.programs.records"
local statements = require "spec.programs.statements"

--- The steps as a function from the inputs to a list of the named variables.
local function as_function(steps, inputs, names)
   return function(...)
      local scope, all = statements.new_scope(), {}
      for i, x in ipairs({ ... }) do -- a plan cannot write a gradient into its argument
         scope[inputs[i].name] = inputs[i].gains_grad and x:clone() or x
      end
      for _, step in ipairs(steps) do
         local results = statements.execute(step, scope)
         for i, record in ipairs(statements.made_by(step)) do
            scope[record.name] = results[i]
         end
      end
      for i, name in ipairs(names) do
         all[i] = scope[name]
      end
      return all
   end
end

--- The inputs, with their elements moved round by some places.
local function rolled(program, inputs, places)
   local tensors = {}
   for i, record in ipairs(inputs) do
      tensors[i] = records.tensor(program, record):roll(places)
      tensors[i].requires_grad = record.grad
   end
   return unpack(tensors)
end

local function same(x, y)
   return x.dtype == y.dtype and x:eq(y):logical_or(x:isnan() * y:isnan()):all():item()
end

--- Returns a difference, if there is one; then whether the second call was a replay that gave results.
return function(program, steps, inputs, names)
   local eager, finished = as_function(steps, inputs, names), false
   local compiled, begin, traces = grain.compile(eager), plans.begin, 0
   local function counting(...)
      traces = traces + 1
      return begin(...)
   end
   for places = 0, 1 do
      local ok, expected = pcall(eager, rolled(program, inputs, places))
      plans.begin = counting
      local compiled_ok, found = pcall(compiled, rolled(program, inputs, places))
      plans.begin = begin
      if ok ~= compiled_ok then
         return ("only the %s call raises: %s"):format(ok and "compiled" or "eager", ok and found or expected)
      end
      for i, x in ipairs(ok and expected or {}) do
         if not grain.no_grad(same, x, found[i]) then
            return ("compiled, %s differs in call %d"):format(names[i], places + 1)
         end
      end
      finished = ok
   end
   return nil, finished and traces == 1
end
