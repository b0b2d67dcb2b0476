-- Running a model's decoding steps: in eval mode, without gradients, and compiled where that pays.

local Unwatched = require "grain.compile.unwatched"
local autograd = require "grain.autograd.autograd"
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local is_own_code = require "grain.models.own_code"
local lazy_require = require "grain.core.lazy_require"
local members = require "grain.chain.members"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

--- A shorter run would not repay its trace.
local FEWEST_STEPS = 3

---@class grain.Stepper
---@field model grain.Chain
---@field forward fun(ids: grain.Tensor): grain.Tensor
---@field settings table generate's
---@field chains grain.Chain[]
---@field version? number of the chains, when the way to run them was chosen
---@field copies? table<table, table> of their plain tables at that time, if a callback could change those
---@field unwatched? grain.Unwatched
---@field compiled? any
local Stepper = {}
Stepper.__index = Stepper

--- A number that grows whenever a field or a hook of one of the chains changes, or a class gains a member.
---@param chains grain.Chain[]
---@return number
local function version_of(chains)
   local sum = members.added_to_classes
   for _, chain in ipairs(chains) do
      sum = sum + members.state(chain).version
   end
   return sum
end

--- A copy of each plain table in a model, such as its list of blocks. Those have no versions.
---@param model grain.Chain
---@return table<table, table>
local function copy_tables(model)
   local copies = {}
   members.search(model, function(value)
      copies[value] = check.is_plain(value) and check.merge(value) or nil
   end)
   return copies
end

---@param a table
---@param b table
---@return boolean
local function is_subset(a, b)
   for key, value in entries(a) do
      if not rawequal(b[key], value) then
         return false
      end
   end
   return true
end

--- Whether a callback has changed the model since the way to run it was chosen.
---@return boolean
function Stepper:is_stale()
   if not self.copies then
      return false
   end
   for original, copy in entries(self.copies) do
      if not (is_subset(original, copy) and is_subset(copy, original)) then
         return true
      end
   end
   return version_of(self.chains) ~= self.version
end

--- Chooses between an eager step, an unwatched plan and `compile`. The script's code may do what `compile`
--- refuses, so that is compiled only on request.
function Stepper:choose()
   self:free()
   self.chains = members.chains(self.model)
   local settings = self.settings
   if settings.compile == false or not (settings.compile or settings.max_new_tokens >= FEWEST_STEPS) then
      return
   elseif is_own_code(self.chains) then
      local has_callback = settings.on_token or settings.on_text or settings.logits_processor
      self.unwatched, self.version = Unwatched.new(self.forward), version_of(self.chains)
      self.copies = has_callback and copy_tables(self.model) or nil
   elseif settings.compile then
      self.compiled = lazy_require("grain.compile.compile").compile(self.forward)
   end
end

---@param model grain.Chain
---@param forward fun(ids: grain.Tensor): grain.Tensor a step, which keeps all its state in tensors
---@param settings table generate's
---@return grain.Stepper
function Stepper.new(model, forward, settings)
   local self = setmetatable({ model = model, forward = forward, settings = settings }, Stepper)
   self:choose()
   return self
end

--- Calls `fn(...)` in eval mode and without gradients. Each call sets those by itself, since a callback may
--- yield to other users of the model.
---@param fn any
---@param ... any
---@return any ...
function Stepper:call(fn, ...)
   for _, chain in ipairs(self.chains) do
      if members.state(chain).training then
         return members.in_eval_mode(self.model, autograd.no_grad, fn, ...)
      end
   end
   return autograd.no_grad(fn, ...)
end

---@param ids grain.Tensor batch × 1
---@return grain.Tensor
function Stepper:step(ids)
   if self:is_stale() then
      self:choose()
   end
   local unwatched = self.unwatched
   if not unwatched then
      return (self:call(self.compiled or self.forward, ids))
   end
   return autograd.no_grad(unwatched.replay, unwatched, ids) or self:call(unwatched.trace, unwatched, ids)
end

--- Lets go of the plan, and so of the cache.
function Stepper:free()
   if self.unwatched then
      self.unwatched:free()
   end
   self.unwatched, self.compiled, self.copies = nil, nil, nil
end

return Stepper
