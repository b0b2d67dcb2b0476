-- A line search for the strong Wolfe conditions: algorithms 3.5 and 3.6 of Nocedal and Wright's
-- Numerical Optimization, with PyTorch's constants and safeguards.

-- The constants c1 and c2 of the sufficient-decrease and curvature conditions.
local DECREASE, CURVATURE = 1e-4, 0.9

---@class grain.LinePoint
---@field at number the length of the step
---@field loss number
---@field slope number along the line
---@field gradient grain.Tensor

--- Where the cubic through two points is least, kept between `low` and `high` (their equation 3.59).
---@param a grain.LinePoint
---@param b grain.LinePoint
---@param low number
---@param high number
---@return number
local function interpolate(a, b, low, high)
   if a.at > b.at then
      a, b = b, a
   end
   local d1 = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.at - b.at)
   local d2 = math.sqrt(d1 ^ 2 - a.slope * b.slope)
   local least = b.at - (b.at - a.at) * (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2)
   return least == least and math.min(math.max(least, low), high) or (low + high) / 2
end

--- The sufficient-decrease condition, which a NaN loss fails.
---@param point grain.LinePoint
---@param origin grain.LinePoint
---@return boolean
local function meets_armijo(point, origin)
   return point.loss <= origin.loss + DECREASE * point.at * origin.slope
end

---@param point grain.LinePoint
---@param origin grain.LinePoint
---@return boolean
local function meets_curvature(point, origin)
   return math.abs(point.slope) <= -CURVATURE * origin.slope
end

---@param a grain.LinePoint
---@param b grain.LinePoint
---@return grain.LinePoint lower, grain.LinePoint higher
local function by_loss(a, b)
   if b.loss < a.loss then
      return b, a
   end
   return a, b
end

---@class grain.LineSearch
---@field origin grain.LinePoint
---@field probe fun(at: number): grain.LinePoint
---@field probes integer how many more it may make after the first
---@field resolution number the narrowest interval worth searching

--- Narrows an interval that holds an acceptable step.
---@param search grain.LineSearch
---@param probes integer
---@param best grain.LinePoint
---@param other grain.LinePoint
---@return grain.LinePoint
local function zoom(search, probes, best, other)
   local was_near_end = false
   for _ = 1, probes do
      local low, high = math.min(best.at, other.at), math.max(best.at, other.at)
      if high - low < search.resolution then
         break
      end
      -- A trial close to an end gains little, so two in a row are not allowed.
      local at, margin = interpolate(best, other, low, high), (high - low) / 10
      local inner = math.min(math.max(at, low + margin), high - margin)
      was_near_end = at ~= inner and at > low and at < high and not was_near_end
      local point = search.probe(was_near_end and at or inner)
      if not meets_armijo(point, search.origin) or point.loss >= best.loss then
         best, other = by_loss(best, point)
      elseif meets_curvature(point, search.origin) then
         return point
      else
         best, other = point, point.slope * (other.at - best.at) >= 0 and best or other
      end
   end
   return best
end

--- Returns an acceptable point, or the lowest that it found.
---@param search grain.LineSearch
---@param first number the step to try first
---@return grain.LinePoint
return function(search, first)
   local origin = search.origin
   local last, point = origin, search.probe(first)
   for used = 0, search.probes - 1 do
      local overshot = not meets_armijo(point, origin) or (used > 1 and point.loss >= last.loss)
      if not overshot and meets_curvature(point, origin) then
         return point
      elseif overshot or point.slope >= 0 then
         return zoom(search, search.probes - used, by_loss(last, point))
      end
      local further = interpolate(last, point, point.at + (point.at - last.at) / 100, 10 * point.at)
      last, point = point, search.probe(further)
   end
   return (by_loss(origin, point))
end
