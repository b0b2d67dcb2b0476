-- Computing in the graph a number that varies with the dynamic axes.
--
-- A decomposition works with plain numbers, so all that is known of one is its value in each probe. This
-- finds a formula that gives those values from the sizes at hand. Each formula is checked on more probes than
-- it took to fit, and a number that has none is refused.

local errors = require "grain.core.errors"
local series = require "grain.onnx.series"

--- How many known sizes are tried in combination.
local MOST_COMBINED = 10

---@class grain.KnownSize
---@field values any a series
---@field make fun(): string gives a vector of one, of int64 or float64

---@class grain.OnnxSizes
---@field g grain.OnnxGraph
---@field probes grain.Probes
---@field known grain.KnownSize[]
local Sizes = {}
Sizes.__index = Sizes

---@param g grain.OnnxGraph
---@param probes grain.Probes
---@return grain.OnnxSizes
function Sizes.new(g, probes)
   return setmetatable({ g = g, probes = probes, known = {} }, Sizes)
end

--- Notes that the probes leave open how a size is rounded, so that the export starts again with more of them.
function Sizes:note_ambiguity()
   self.probes.is_ambiguous = true
end

---@param values any
---@return grain.KnownSize?
function Sizes:find(values)
   for _, size in ipairs(self.known) do
      if size.values - values == 0 then
         return size
      end
   end
end

---@param values any
---@param make fun(): string
function Sizes:learn(values, make)
   if series.varies(values) and not self:find(values) then
      self.known[#self.known + 1] = { values = values, make = make }
   end
end

---@param x string
---@param shape any[]
function Sizes:learn_shape(x, shape)
   for axis, size in ipairs(shape) do
      self:learn(size, function()
         return self.g:size(x, axis - 1)
      end)
   end
end

--- The known sizes; their products, sums, differences, minima and ratios; and the products of three.
---@return grain.KnownSize[]
function Sizes:terms()
   local g, terms, products = self.g, { unpack(self.known) }, {}
   local function combine(op, a, b, values)
      local function make()
         local x, y = a.make(), b.make()
         local is_whole = op ~= "Div" and g.dtypes[x] == "int64" and g.dtypes[y] == "int64"
         local dtype = is_whole and "int64" or "float64"
         return g:add(op, { g:cast(x, dtype), g:cast(y, dtype) })
      end
      if series.varies(values) then
         table.insert(terms, { values = values, make = make })
         return terms[#terms]
      end
   end
   local few = { unpack(self.known, 1, math.min(#self.known, MOST_COMBINED)) }
   for i, a in ipairs(few) do
      for _, b in ipairs({ unpack(few, i) }) do
         products[#products + 1] = combine("Mul", a, b, a.values * b.values)
         combine("Add", a, b, a.values + b.values)
         combine("Sub", a, b, a.values - b.values)
         combine("Min", a, b, series.map(math.min, a.values, b.values))
         combine("Div", a, b, a.values / b.values)
         combine("Div", b, a, b.values / a.values)
      end
   end
   for _, product in ipairs(products) do
      for _, a in ipairs(few) do
         combine("Mul", product, a, product.values * a.values)
      end
   end
   return terms
end

--- The probes in which x is least and greatest, and how many values it takes.
---@param x number[]
---@return integer, integer, integer
local function spread(x)
   local low, high, seen, count = 1, 1, {}, 0
   for i, value in ipairs(x) do
      if value ~= value then
         return 1, 1, 0
      end
      low = value < x[low] and i or low
      high = value > x[high] and i or high
      if not seen[value] then
         seen[value], count = true, count + 1
      end
   end
   return low, high, count
end

---@param value number
---@return number
local function snapped(value)
   local whole = math.floor(value + 0.5)
   return math.abs(value - whole) < 1e-9 and whole or value
end

--- a and b, if y = a x + b.
---@param x number[]
---@param y number[]
---@return number?, number?
local function fit_line(x, y)
   local low, high, count = spread(x)
   local a = (y[high] - y[low]) / (x[high] - x[low])
   a = math.abs(a) < 0.5 and a or snapped(a)
   local b = snapped(y[low] - a * x[low])
   for i = 1, #x do
      local fits = math.abs(a * x[i] + b - y[i]) <= 1e-12 * (math.abs(y[i]) + math.abs(b))
      if not fits then
         return nil
      end
   end
   if count >= (b == 0 and 3 or 4) then
      return a, b
   end
end

--- c, and the least and the greatest b, if y = floor((x + b) / c).
---@param x number[]
---@param y number[]
---@return integer?, integer?, integer?
local function fit_steps(x, y)
   local low, high, count = spread(x)
   local c = math.floor((x[high] - x[low]) / (y[high] - y[low]) + 0.5)
   local least, most = -math.huge, math.huge
   for i = 1, #x do
      least = math.max(least, c * y[i] - x[i])
      most = math.min(most, c * y[i] + c - 1 - x[i])
   end
   if count >= 4 and c > 1 and c < math.huge and least <= most then
      return c, least, most
   end
end

--- a, b and the bound, if y = a x + b but for that bound, which is y's least or greatest value.
---@param x number[]
---@param y number[]
---@param limit fun(a: number, b: number): number math.max for a lower bound, and math.min for an upper one
---@return number?, number?, number?
local function fit_bounded_line(x, y, limit)
   local low, high = spread(y)
   local bound, free_x, free_y = y[limit == math.max and low or high], {}, {}
   for i = 1, #x do
      if y[i] ~= bound then
         free_x[#free_x + 1], free_y[#free_y + 1] = x[i], y[i]
      end
   end
   local a, b = fit_line(free_x, free_y)
   if not a then
      return nil
   end
   for i = 1, #x do
      if y[i] == bound and limit(a * x[i] + b, bound) ~= bound then
         return nil
      end
   end
   return a, b, bound
end

--- a x + b, in int64 if it can be.
---@param g grain.OnnxGraph
---@param x string
---@param a number
---@param b number
---@return string
local function line(g, x, a, b)
   if a % 1 ~= 0 or b % 1 ~= 0 then
      x = g:cast(x, "float64")
   end
   if a ~= 1 then
      x = g:add("Mul", { x, a })
   end
   return b == 0 and x or g:add("Add", { x, b })
end

-- Each of these tries one family of formulas on each term. It gives a vector of one, or else nil.

--- (a x + b) ^ p, where p is 1, -1, 1/2 or -1/2.
---@param terms grain.KnownSize[]
---@param values grain.Series
---@return string?
function Sizes:as_power(terms, values)
   local g, is_positive = self.g, series.range(values) > 0
   for _, power in ipairs(is_positive and { 1, -1, 2, -2 } or { 1, -1 }) do
      local raised = series.map(math.pow, values, power)
      for _, term in ipairs(series.varies(raised) and terms or {}) do
         local a, b = fit_line(term.values, raised)
         if a and b then
            local y = line(g, term.make(), a, b)
            return power == 1 and y or (g:add("Pow", { g:cast(y, "float64"), 1 / power }))
         end
      end
   end
end

--- floor((x + b) / c)
---@param terms grain.KnownSize[]
---@param values grain.Series
---@return string?
function Sizes:as_steps(terms, values)
   local g, is_ambiguous = self.g, false
   for _, term in ipairs(terms) do
      local c, least, most = fit_steps(term.values, values)
      if least and least == most then
         local shifted = g:cast(line(g, term.make(), 1, least), "float64")
         return (g:add("Floor", { g:add("Div", { shifted, c }) }))
      end
      is_ambiguous = is_ambiguous or c ~= nil
   end
   if is_ambiguous then
      self:note_ambiguity()
   end
end

--- max(a x + b, bound), or the same with min.
---@param terms grain.KnownSize[]
---@param values grain.Series
---@return string?
function Sizes:as_bounded(terms, values)
   local g = self.g
   for _, term in ipairs(terms) do
      for _, op in ipairs({ "Max", "Min" }) do
         local a, b, bound = fit_bounded_line(term.values, values, op == "Max" and math.max or math.min)
         if a and b then
            return (g:add(op, { g:cast(line(g, term.make(), a, b), "float64"), bound }))
         end
      end
   end
end

---@param values grain.Series
---@return string a vector of one, of int64 or float64
function Sizes:formula(values)
   local known = self:find(values)
   if known then
      return known.make()
   end
   local terms = self:terms()
   local x = self:as_power(terms, values) or self:as_steps(terms, values) or self:as_bounded(terms, values)
   if not x then
      errors.raise("it depends on a dynamic axis in a way that cannot be written in ONNX")
   end
   return x --[[@as string]]
end

--- Rounding takes off what float64 lost.
---@param values grain.Series
---@return string
function Sizes:whole(values)
   local g, x = self.g, self:formula(values)
   return g.dtypes[x] == "int64" and x or g:cast(g:add("Round", { x }), "int64")
end

---@param list any[] numbers and series
---@return string an int64 vector
function Sizes:vector(list)
   if series.are_fixed(list) then
      return self.g:constant(list, "int64")
   end
   local parts = {}
   for i, size in ipairs(list) do
      parts[i] = series.varies(size) and self:whole(size) or { size }
   end
   return #parts == 1 and parts[1] or (self.g:add("Concat", parts, { axis = 0 }))
end

---@param value any a number or a series
---@param dtype string
---@return string
function Sizes:scalar(value, dtype)
   if not series.varies(value) then
      return self.g:constant(value, dtype)
   end
   local x = dtype:find("float") and self:formula(value) or self:whole(value)
   return self.g:cast(self.g:add("Squeeze", { x }), dtype)
end

return Sizes
