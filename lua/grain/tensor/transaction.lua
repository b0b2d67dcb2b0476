-- Making several changes all or nothing. Each change is first prepared, which does everything that can fail
-- and returns a commit: a function that does the rest, and is safe to run twice.

local compare = require "grain.tensor.compare"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local native = require "grain.ffi.native"

local transaction = {}

--- A tensor that is still in its file, so that it can go straight to its place, or never be read.
---@class grain.Unread
---@field shape integer[]
---@field dtype string
---@field layout? grain.Layout
---@field read fun(self: grain.Unread): grain.Tensor
---@field prepare_copy fun(self: grain.Unread, target: grain.Tensor): function? nil if it must be read first

---@param value any a tensor, or a `grain.Unread`
---@return grain.Tensor
function transaction.in_memory(value)
   return handles.is_tensor(value) and value or value:read()
end

--- Raises if rounding would make a finite value infinite, unless the target has that infinity already, as
--- in a mask.
---@param who string
---@param target grain.Tensor
---@param value grain.Tensor
local function check_range(who, target, value)
   local rounded = value:to(target.dtype)
   local lost = rounded:isinf() * value:isfinite()
   if lost:any():item() and (lost * rounded:ne(target:to(target.dtype, value.device))):any():item() then
      errors.raise(
         "%s: it has %s values there that are too large for %s here",
         who,
         value.dtype,
         target.dtype
      )
   end
end

--- Floats round to the target's dtype, but may not overflow. Integers and booleans must come out exactly.
---@param who string
---@param target grain.Tensor outside the graph
---@param value any a tensor, or a `grain.Unread`, of the same shape
---@return fun() commit
function transaction.prepare_copy(who, target, value)
   if native.overlaps_itself(target) then
      errors.raise("%s: it cannot go into a view whose elements share memory; clone that first", who)
   end
   local may_not_fit = value.dtype ~= target.dtype and not target.dtype:find("float")
   local may_overflow = target.dtype == "float16" or value.dtype == "float64"
   if may_overflow and value.dtype ~= target.dtype and not may_not_fit then
      check_range(who, target, transaction.in_memory(value))
   end
   local direct = not (may_not_fit or handles.is_tensor(value)) and value:prepare_copy(target)
   if direct then
      return direct
   end
   value = transaction.in_memory(value)
   local converted = value:to(target.dtype, target.device)
   if may_not_fit and not compare.equal(converted:to("float64", value.device), value:to("float64")) then
      errors.raise("%s: it has %s values there that %s cannot hold here", who, value.dtype, target.dtype)
   end
   return function()
      target:copy_(converted)
   end
end

--- Runs the commits in order. One that Ctrl-C stops runs again, and Ctrl-C is raised after the last. One that
--- fails otherwise, as for lack of memory, gets one more try.
---@param commits fun()[]
function transaction.commit(commits)
   local done, interruption, failed_at = 0, nil, nil
   local function go_on()
      for i = done + 1, #commits do
         commits[i]()
         done = i
      end
   end
   while done < #commits do
      local ok, problem = pcall(go_on)
      if not ok and errors.is_interruption(problem) then
         interruption = interruption or problem
      elseif not ok and failed_at ~= done then
         failed_at = done
         handles.collect()
      elseif not ok then
         error(tostring(problem) .. " (this came after all checks, so a part has been loaded)", 0)
      end
   end
   errors.propagate(not interruption, interruption)
end
jit.off(transaction.commit, true) -- a JIT trace would keep its closure alive, and so the tensors

return transaction
