-- The checks that every row of the op table goes through, on a given device.

local assert = require "luassert"
local grain = require "grain"
local rows = require "spec.support.rows"

local harness = {}

local DTYPES =
   { "bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64" }
-- A few units in the last place of each dtype, with room for the sums inside an op.
local TOLERANCES = { float64 = 1e-10, float32 = 2e-5, float16 = 8e-3, bfloat16 = 6e-2 }

--- PyTorch's tensors for each key of a family, or false where it refused the case.
function harness.expected(family)
   local file = grain.load(("spec/ops/expected/%s.h5"):format(family))
   local numbers, used, letters, cases = file.numbers:totable(), 0, file.keys:totable(), {}
   local function take(count)
      local part = {}
      for i = 1, count do
         part[i] = numbers[used + i]
      end
      used = used + count
      return part
   end
   for i, byte in ipairs(letters) do
      letters[i] = string.char(byte)
   end
   for key in table.concat(letters):gmatch("[^\n]+") do
      local count = take(1)[1]
      cases[key] = count >= 0 and {}
      for i = 1, count do
         local dtype, shape, size = DTYPES[take(1)[1]], take(take(1)[1]), 1
         for _, extent in ipairs(shape) do
            size = size * extent
         end
         cases[key][i] = { dtype = dtype, shape = shape, values = take(size) }
      end
   end
   return cases
end

--- Each gives a tensor of the same values that lies differently in memory; but for the last.
local LAYOUTS = {
   transposed = function(x)
      return x.ndim < 2 and x or x:transpose(1, -1):contiguous():transpose(1, -1)
   end,
   sliced = function(x)
      return grain.stack({ x:zeros_like(), x, x:ones_like() }, -1):select(-1, 2)
   end,
   broadcast = function(x)
      return x.ndim == 0 and x or x:narrow(1, 1, 1):expand(x.shape)
   end,
}

local function weights(y)
   return ((grain.arange(y:numel()) * 7 % 11 - 4) / 4):view(y.shape):to(y.dtype, y.device)
end

---@class Subject
local Subject = {}
Subject.__index = Subject

--- `adapt` may wrap the function of the inputs, to run it some other way than eagerly.
function harness.subject(row, references, device, adapt)
   local op = row.call or grain[row[1]] or require("grain.tensor.ops")[row[1]]
   local function apply(fn, inputs)
      local arguments = rows.arguments(row, function(_, number)
         return inputs[number]
      end)
      return fn(unpack(arguments, 1, table.maxn(row) - 1))
   end
   local function run(...)
      return apply(op, { ... })
   end
   local subject = { row = row, skip = row.skip or {}, references = references, device = device }
   subject.apply, subject.run, subject.adapt = apply, run, adapt
   return setmetatable(subject, Subject)
end

function Subject:inputs(case, dtype, layout)
   local inputs, leaves = {}, {}
   for i, input in ipairs(case.inputs) do
      local own = ({ index = "int64", mask = "bool" })[input.kind] or dtype
      local x = grain.tensor(input.values, { dtype = own, device = self.device }):view(input.shape)
      inputs[i] = (layout and layout(x, input) or x):detach()
      inputs[i].requires_grad = input.grad
      leaves[#leaves + 1] = input.grad and inputs[i] or nil
   end
   return inputs, leaves
end

--- The results, then the gradients, as expected_values.py lists them.
function Subject:evaluate(inputs, leaves, run)
   local function results_and_gradients(...)
      local results, total = { (run or self.run)(...) }, nil
      for _, y in ipairs(results) do
         total = y.requires_grad and (total or 0) + (y * weights(y)):sum() or total
      end
      local grads = total
         and leaves[1]
         and not self.skip.gradient
         and { grain.grad(total, leaves, { allow_unused = true }) }
      for i, leaf in ipairs(grads and leaves or {}) do
         results[#results + 1] = grads[i] or leaf:zeros_like()
      end
      return unpack(results)
   end
   local fn = self.adapt and self.adapt(results_and_gradients) or results_and_gradients
   return { fn(unpack(inputs)) }
end

--- PyTorch ran the floating variants in float64, and the integer one in int32.
function Subject:compare(found, expected, dtype, label)
   local ok, problem = pcall(function()
      assert.is_true(#found == #expected or (self.skip.gradient and #found > 0), "another number of results")
      for i, y in ipairs(found) do
         local wanted = expected[i]
         local follows_input = wanted.dtype == (TOLERANCES[dtype] and "float64" or "int32")
         assert.same(wanted.shape, y.shape)
         assert.equal(follows_input and next(self.case.inputs) and dtype or wanted.dtype, y.dtype)
         local values = grain.tensor(wanted.values, { dtype = "float64" })
         assert.close(
            (TOLERANCES[y.dtype] and values or values:to(y.dtype)):totable(),
            y,
            TOLERANCES[y.dtype] or 0
         )
      end
   end)
   assert(ok, ("%s: %s"):format(label, type(problem) == "table" and problem.message or tostring(problem)))
end

--- Where PyTorch refuses a case, grain may accept it, or refuse it by name.
function Subject:against_torch(variant, dtype, layout, run)
   self.case = rows.case(self.row, variant)
   local expected, label = self.references[self.case.key], ("%s, %s %s"):format(variant, dtype, layout or "")
   assert(expected ~= nil, "this row has no expected values yet; run scripts/expected-values FAMILY")
   local inputs, leaves = self:inputs(self.case, dtype, LAYOUTS[layout])
   local ok, found = pcall(self.evaluate, self, inputs, leaves, run)
   if expected and not self.skip[variant] then
      local hint = "PyTorch accepts this; if grain is not meant to, give the row a `skip`"
      assert(ok, ("%s: %s (%s)"):format(label, tostring(found), hint))
      self:compare(found, expected, dtype, label)
   elseif not ok and not self.row.call then
      assert.matches(self.row[1] .. ": ", found, 1, true)
   end
   if self.device ~= "cpu" and (not expected or self.skip[variant]) then
      pcall(grain.cuda.synchronize, self.device) -- a GPU refuses a bad index only now
   end
end

--- Factorisations run on the CPU only. True for one on another device, once it has refused by name.
function Subject:is_refused()
   local factorises = self.row[1]:find("^linalg_") or self.row[1] == "logdet"
   if self.device == "cpu" or not factorises or self.row.any_device then
      return false
   end
   local inputs = self:inputs(rows.case(self.row, "float"), "float32")
   assert.raises(self.row[1] .. ": not available for float32 on cuda", self.run, unpack(inputs))
   return true
end

function Subject:check_values()
   for _, dtype in ipairs(DTYPES) do
      if not (self.skip.half and dtype:find("float16")) then
         self:against_torch(TOLERANCES[dtype] and "float" or dtype == "bool" and "bool" or "integer", dtype)
      end
   end
   for _, dtype in ipairs({ "float32", "float64" }) do
      self:against_torch("scalar", dtype)
      self:against_torch("empty", dtype)
      self:against_torch("float", dtype, "transposed")
      self:against_torch("float", dtype, "sliced")
   end
end

--- An expanded input must give what a dense copy of it gives.
function Subject:check_broadcast()
   local case, results = rows.case(self.row, "float"), {}
   for i, finish in ipairs({ grain.detach, grain.contiguous }) do
      results[i] = {
         pcall(
            self.evaluate,
            self,
            self:inputs(case, "float32", function(x, input)
               return input.kind == "float" and x:numel() > 0 and finish(LAYOUTS.broadcast(x)) or x
            end)
         ),
      }
   end
   assert.equal(results[2][1], results[1][1], tostring(results[1][2]))
   if results[2][1] then
      assert.close(results[2][2], results[1][2], TOLERANCES.float32)
   end
end

--- The form with a trailing underscore, on a copy of the first input, where the result fits there.
function Subject:check_in_place()
   local in_place, case = grain[self.row[1] .. "_"], rows.case(self.row, "float")
   local result = self.references[case.key][1]
   local first = rows.arguments(self.row, function(_, number)
      return case.inputs[number]
   end)[1]
   if not in_place or self.row.call or first ~= case.inputs[1] or result.dtype ~= "float64" then
      return
   elseif first.kind == "float" and table.concat(first.shape, "x") == table.concat(result.shape, "x") then
      local function run(x, ...)
         local target = x:clone()
         assert.equal(target, self.apply(in_place, { target, ... }))
         return target
      end
      self:against_torch("float", "float32", nil, run)
      assert.close(
         result.values,
         grain.no_grad(run, unpack((self:inputs(case, "float64")))),
         TOLERANCES.float64
      )
   end
end

--- First and second derivatives against central differences. The inputs are nudged off any tie.
function Subject:check_differences()
   grain.seed(1)
   local case = rows.case(self.row, "float")
   local inputs, leaves = self:inputs(case, "float64", function(x, input)
      return input.grad and x + x:rand_like() / 256 or x
   end)
   local function of_leaves(...)
      local all, given, used = {}, { ... }, 0
      for i, x in ipairs(inputs) do
         used = used + (x.requires_grad and 1 or 0)
         all[i] = x.requires_grad and given[used] or x
      end
      return self.run(unpack(all))
   end
   local y = leaves[1] and not (self.skip.gradient or self.skip.differences) and of_leaves(unpack(leaves))
   if not (y and y.requires_grad) then
      return
   end
   assert.is_true(grain.gradcheck(of_leaves, leaves))
   local function gradients(seed, ...)
      local grads =
         { grain.grad((of_leaves(...) * seed):sum(), { ... }, { create_graph = true, allow_unused = true }) }
      return grads, seed
   end
   assert.is_true(self.skip.second ~= nil or grain.gradcheck(gradients, { weights(y), unpack(leaves) }))
end

return harness
