-- The plans of one compiled function, and when a call that fits none of them is worth a trace.
--
-- A trace costs many eager calls, so a function whose shapes keep changing must not trace each one. The first
-- few traces are free. After those, a call is traced only if its shapes have missed before, and only as often
-- as the calls in between can pay for. The other calls run eagerly.

local plans = require "grain.ffi.plans"
local printing = require "grain.core.printing"
local pytree = require "grain.compile.pytree"

local MOST_PLANS, FREE_TRACES = 16, 8
--- A trace costs this much credit. An eager call earns 1, and a replay more, since it has saved time.
local PRICE, REPLAY_EARNS = 128, 8
local MOST_CREDIT = FREE_TRACES * PRICE
local MOST_REMEMBERED, MISSES_BEFORE_WARNING = 256, 32
local NONE = {}

---@class grain.PlanCache
---@field plans grain.Plan[] the latest used first
---@field sizes table<grain.Plan, integer[]> the number of elements in each of its tensor arguments
---@field missed table<string, true> the shapes of recent calls that no plan fitted
---@field remembered integer how many those are
---@field credit number
---@field calls integer
---@field misses integer
---@field traces integer
local PlanCache = {}
PlanCache.__index = PlanCache

---@return grain.PlanCache
function PlanCache.new()
   local self = { plans = {}, sizes = {}, missed = {}, remembered = 0 }
   self.credit, self.calls, self.misses, self.traces = 0, 0, 0, 0
   return setmetatable(self, PlanCache)
end

---@param tensors grain.Tensor[]
---@return string
local function shapes_of(tensors)
   local shapes = {}
   for i, x in ipairs(tensors) do
      shapes[i] = table.concat(x.shape, "x")
   end
   return table.concat(shapes, " ")
end

---@param tensors grain.Tensor[]
---@param sizes integer[]
---@return boolean
local function has_sizes(tensors, sizes)
   for i, x in ipairs(tensors) do
      if x:numel() ~= sizes[i] then
         return false
      end
   end
   return true
end

---@param plan grain.Plan
---@param tensors grain.Tensor[]
---@return boolean
local function lua_state_allows(plan, tensors)
   for _, x in ipairs(plan.keys and tensors or NONE) do
      if plan.keys[x] then
         return false
      end
   end
   return not plan.snapshot:changed(true)
end

--- Replays the plan that fits a call. Returns that plan, its tensor results and the call's tensors; or nil.
---@param arguments table packed
---@param is_dry_run boolean
---@return grain.Plan?, grain.Tensor[], grain.Tensor[]
function PlanCache:replay(arguments, is_dry_run)
   self.calls = self.calls + 1
   for i, plan in ipairs(self.plans) do
      local tensors = {}
      local fits = pytree.match(plan.arguments, arguments, tensors)
      -- Checking the Lua state can be slow, so among several plans the sizes come first.
      local results = fits
         and (not self.plans[2] or has_sizes(tensors, self.sizes[plan]))
         and lua_state_allows(plan, tensors)
         and plans.replay(plan.handle, tensors, is_dry_run)
      if results then
         if i > 1 then
            table.insert(self.plans, 1, table.remove(self.plans, i))
         end
         self.credit = math.min(self.credit + REPLAY_EARNS, MOST_CREDIT)
         return plan, results, tensors
      end
   end
   return nil, NONE, NONE
end

--- Warns once, when few calls find a plan.
---@param arguments table
function PlanCache:count_miss(arguments)
   local latest = self.plans[1]
   self.misses = self.misses + 1
   if latest and self.misses >= MISSES_BEFORE_WARNING and self.misses > 0.75 * self.calls then
      local changed = latest.snapshot:changed(true)
      local cause = "the shapes, layouts or gradients of its tensors keep changing"
      local remedy = "Round lengths up to a few sizes, as pad_sequence's multiple_of does."
      if changed or not pytree.match(latest.arguments, arguments, {}) then
         cause = changed and ("'%s' keeps changing"):format(changed)
            or "an argument that is not a tensor keeps changing"
         remedy = "Pass what changes as tensors of one shape."
      end
      printing.warn(
         "grain: a compiled function had no plan for %d of %d calls, and mostly runs eagerly, because %s. %s",
         self.misses,
         self.calls,
         cause,
         remedy
      )
      self.misses = -math.huge
   end
end

--- Whether a call with these shapes has missed lately. Calls that are laid out like no plan all count alike.
---@param arguments table
---@return boolean
function PlanCache:has_missed(arguments)
   local shapes = "other"
   for _, plan in ipairs(self.plans) do
      local tensors = {}
      if pytree.match(plan.arguments, arguments, tensors) then
         shapes = shapes_of(tensors)
         break
      end
   end
   if self.missed[shapes] then
      return true
   elseif self.remembered == MOST_REMEMBERED then
      self.missed, self.remembered = {}, 0
   end
   self.missed[shapes], self.remembered = true, self.remembered + 1
   return false
end

--- Whether to trace a call that no plan fits.
---@param arguments table packed
---@return boolean
function PlanCache:admits(arguments)
   self:count_miss(arguments)
   self.credit = math.min(self.credit + 1, MOST_CREDIT)
   if self.traces < FREE_TRACES then
      return true
   elseif self:has_missed(arguments) and self.credit >= PRICE then
      self.credit = self.credit - PRICE
      return true
   end
   return false
end

--- Takes the outcome of a trace, in place of the plan that has gone unused for longest.
---@param plan grain.Plan
---@param arguments table packed
function PlanCache:add(plan, arguments)
   self.traces = self.traces + 1
   if not plan.handle then
      return
   end
   local tensors, sizes = {}, {}
   pytree.match(plan.arguments, arguments, tensors)
   for i, x in ipairs(tensors) do
      sizes[i] = x:numel()
   end
   self.sizes[plan] = sizes
   table.insert(self.plans, 1, plan)
   if #self.plans > MOST_PLANS then
      local evicted = table.remove(self.plans)
      self.sizes[evicted] = nil
      plans.free(evicted.handle)
   end
   plans.share_arenas(self.plans)
end

return PlanCache
