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
---@field known grain.KnownSize[]
local Sizes = {}
Sizes.__index = Sizes

---@param g grain.OnnxGraph
---@return grain.OnnxSizes
function Sizes.new(g)
   return setmetatable({ g = g, known = {} }, Sizes)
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
         local dtype = op ~= "Div" and g.dtypes[x] == g.dtypes[y] and g.dtypes[x] or "float64"
         return g:add(op, { g:cast(x, dtype), g:cast(y, dtype) })
      end
      terms[#terms + 1] = series.varies(values) and { values = values, make = make } or nil
      return terms[#terms]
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
      low, high = value < x[low] and i or low, value > x[high] and i or high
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
   return count >= (b == 0 and 3 or 4) and a or nil, b
end

--- b and c, if y = floor((x + b) / c) for only one b.
---@param x number[]
---@param y number[]
---@return integer?, integer?
local function fit_steps(x, y)
   local low, high, count = spread(x)
   local c, least, most = math.floor((x[high] - x[low]) / (y[high] - y[low]) + 0.5), -math.huge, math.huge
   for i = 1, #x do
      least, most = math.max(least, c * y[i] - x[i]), math.min(most, c * y[i] + c - 1 - x[i])
   end
   return count >= 4 and c > 1 and c < math.huge and least == most and least or nil, c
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
   for i = 1, a and #x or 0 do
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
   x = a % 1 == 0 and b % 1 == 0 and x or g:cast(x, "float64")
   x = a == 1 and x or g:add("Mul", { x, a })
   return b == 0 and x or g:add("Add", { x, b })
end

--- A vector of one, of int64 or float64; or nil.
---@param values grain.Series
---@return string?
function Sizes:fit(values)
   local g, known = self.g, self:find(values)
   if known then
      return known.make()
   end
   local terms = self:terms()
   for _, power in ipairs({ 1, -1, 2, -2 }) do
      local raised = series.map(math.pow, values, power)
      local is_reversible = power % 2 == 1 or values[spread(values)] > 0
      for _, term in ipairs(is_reversible and series.varies(raised) and terms or {}) do
         local a, b = fit_line(term.values, raised)
         if a and b then
            local y = line(g, term.make(), a, b)
            return power == 1 and y or g:add("Pow", { g:cast(y, "float64"), 1 / power })
         end
      end
   end
   for _, term in ipairs(terms) do
      local b, c = fit_steps(term.values, values)
      if b then
         return (g:add("Floor", { g:add("Div", { g:cast(line(g, term.make(), 1, b), "float64"), c }) }))
      end
   end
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
---@return string
function Sizes:formula(values)
   local x = self:fit(values)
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
