-- Running a model's decoding steps: in eval mode, without gradients, and compiled where that pays.

local Unwatched = require "grain.compile.unwatched"
local autograd = require "grain.autograd.autograd"
local is_own_code = require "grain.models.own_code"
local lazy_require = require "grain.core.lazy_require"
local members = require "grain.chain.members"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

--- Watching a trace costs as much as several steps, so a short run is not compiled that way.
local FEWEST_STEPS, FEWEST_WATCHED_STEPS = 3, 16

---@class grain.Stepper
---@field model grain.Chain
---@field forward fun(ids: grain.Tensor): grain.Tensor
---@field settings table generate's
---@field chains grain.Chain[]
---@field version number of the chains, when the way to run them was chosen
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

function Stepper:choose()
   self:free()
   self.chains = members.chains(self.model)
   self.version = version_of(self.chains)
   local wanted, steps = self.settings.compile, self.settings.max_new_tokens
   if wanted == false or not (wanted or steps >= FEWEST_STEPS) then
      return
   end
   local forwards, all = is_own_code(self.chains)
   if all then
      self.unwatched = Unwatched.new(self.forward)
   elseif wanted or (forwards and steps >= FEWEST_WATCHED_STEPS) then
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
   local settings = self.settings
   local may_have_changed = settings.on_token or settings.on_text or settings.logits_processor
   if self.unwatched and may_have_changed and version_of(self.chains) ~= self.version then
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
   self.unwatched, self.compiled = nil, nil
end

return Stepper
