-- A tensor as text: aligned columns, the middle of a large one left out, then its shape and dtype.

local modes = require "grain.ffi.modes"
local native = require "grain.ffi.native"
local ops = require "grain.tensor.ops"
local tables = require "grain.tensor.tables"

local EDGE, MOST_ELEMENTS, MOST_COLUMNS = 3, 1000, 12

--- The corners of a large tensor, and how many positions each cut axis keeps at either end. Above
--- rank 3 only the first and last matrices along each axis show, or there would be screens of them.
---@param x grain.Tensor
---@return grain.Tensor, table<integer, integer>
local function corners(x)
   local cut, large = {}, x:numel() > MOST_ELEMENTS
   for axis, size in ipairs(x.shape) do
      local edge = x.ndim > 3 and axis < x.ndim - 1 and 1 or EDGE
      if (large and size > 2 * edge) or (axis == x.ndim and axis > 1 and size > MOST_COLUMNS) then
         x, cut[axis] = ops.cat({ x:narrow(axis, 1, edge), x:narrow(axis, -edge, edge) }, axis), edge
      end
   end
   return x, cut
end

--- One format for all the values, so that their points line up.
---@param values any[]
---@param dtype string
---@return string
local function pick_format(values, dtype)
   if not dtype:find("float") then
      return "%.0f"
   end
   local largest, smallest, whole = 0, math.huge, true
   for _, value in ipairs(values) do
      local size = math.abs(value)
      if size > 0 and size < math.huge then
         largest, smallest, whole = math.max(largest, size), math.min(smallest, size), whole and size % 1 == 0
      end
   end
   if largest >= 1e8 or smallest < 1e-4 then
      return "%.4e"
   end
   return whole and "%.0f" or "%.4f"
end

--- Every digit of an int64 that a Lua number would round.
---@param element grain.Tensor
---@return string
local function exact_digits(element)
   local rounded = element:to("float64"):item()
   local low = (element % 1e9):item() * (rounded < 0 and -1 or 1) % 1e9
   return ("%s%.0f%09d"):format(rounded < 0 and "-" or "", (math.abs(rounded) - low) / 1e9, low)
end

--- The elements as strings of one width.
---@param x grain.Tensor
---@return string[]
local function cells_of(x)
   local cells = (x.dtype == "int64" and x:to("float64") or x):flatten():totable()
   local format, width = pick_format(cells, x.dtype), 0
   for i, value in ipairs(cells) do
      local finite = type(value) == "number" and math.abs(value) < math.huge
      cells[i] = finite and format:format(value) or (value ~= value and "nan" or tostring(value))
      if x.dtype == "int64" and math.abs(value) >= 2 ^ 53 then
         cells[i] = exact_digits(x:flatten()[i])
      end
      width = math.max(width, #cells[i])
   end
   for i, cell in ipairs(cells) do
      cells[i] = (" "):rep(width - #cell) .. cell
   end
   return cells
end

---@param x grain.Tensor
---@return string
local function body(x)
   local shown, cut = corners(x:detach())
   local cells, shape, used = cells_of(shown), shown.shape, 0

   local function nest(axis)
      if not shape[axis] then
         used = used + 1
         return cells[used]
      end
      local parts, indent = {}, "\n" .. (" "):rep(axis)
      for i = 1, shape[axis] do
         parts[i] = nest(axis + 1)
      end
      if cut[axis] then
         table.insert(parts, cut[axis] + 1, "...")
      end
      if axis < #shape then
         return "[" .. table.concat(parts, ("\n"):rep(math.min(#shape - axis - 1, 1)) .. indent) .. "]"
      end
      for i = #parts, 2, -1 do
         parts[i] = ((i - 1) % MOST_COLUMNS == 0 and indent or "  ") .. parts[i]
      end
      return "[" .. table.concat(parts) .. "]"
   end

   return nest(1)
end

---@param x grain.Tensor
---@return string
return function(x)
   local facts = ("%s %s on %s"):format(tables.shape_text(x.shape), x.dtype, x.device)
   local text = native.describe(x).is_mapped and "a value for each sample of vmap"
      or x:numel() == 0 and "[]"
      or modes.with("grad", false, body, x)
   return ("%s%s(%s%s)"):format(
      text,
      text:find("\n") and "\n" or "  ",
      facts,
      x.requires_grad and ", requires_grad" or ""
   )
end
