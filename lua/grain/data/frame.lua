-- A data frame: named columns of numbers or text. It is stored in tensors, so Lua's heap holds only what is
-- asked for. A text cell is the index of a string, and each distinct string is stored once.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local exact_integers = require "grain.data.exact_integers"
local native = require "grain.ffi.native"
local next = require "grain.core.next"
local ops = require "grain.tensor.ops"
local printing = require "grain.core.printing"
local reader = require "grain.ffi.csv"
local tensor = require "grain.tensor.tensor"

local NAN = math.abs(0 / 0)
local MOST_SHOWN = 40

---@class grain.FrameColumn
---@field name string
---@field position integer
---@field is_text boolean
---@field first_word integer the first row that is no number, or 0
---@field twins integer[] two rows that write one number differently, or zeroes

---@class grain.FrameState
---@field cells grain.Tensor float64, rows × columns
---@field lines grain.Tensor the line of the file that each row came from
---@field bytes grain.Tensor
---@field starts grain.Tensor
---@field positions table<string, integer>
---@field columns grain.FrameColumn[]

---@type table<grain.Frame, grain.FrameState>
local states = setmetatable({}, { __mode = "k" })

local FRAME = check.instance("a Frame", states)
local NAME = check.rule("a column's name or position", function(value)
   return type(value) == "string" or check.integer().test(value)
end)()
local NAMES = check.list("a column's name or position, or a list of them", NAME.test, 1, true)()
local FILL = check.rule('a number, "mean" or "median"', function(value)
   return type(value) == "number" or value == "mean" or value == "median"
end)()
local TENSOR = {
   fill = check.rule(FILL.what .. ", or a table of those by name", function(value)
      return FILL.test(value) or check.is_plain(value)
   end)(),
   dtype = check.string("float32"),
}

---@param who string
---@param frame any
---@return grain.FrameState
local function state_of(who, frame)
   return states[check.argument(who, "self", frame, FRAME)]
end

---@param who string
---@param state grain.FrameState
---@param name any
---@return table
local function find(who, state, name)
   local count = #state.columns
   if type(check.argument(who, "name", name, NAME)) == "string" then
      return state.columns[state.positions[name]] or check.unknown(who, "column", name, state.positions)
   end
   return state.columns[name < 0 and count + name + 1 or name]
      or errors.raise("%s: position %d is outside 1..%d", who, name, count)
end

--- A cell's string or number, from the number that it is stored as.
---@param state grain.FrameState
---@param column table
---@param cell number
---@return string|number
local function meaning(state, column, cell)
   return column.is_text and cell == cell and reader.string(state.bytes, state.starts, cell) or cell
end

--- The column and the line of the first true element of a mask on some columns, or nothing.
---@param state grain.FrameState
---@param columns table[]
---@param mask grain.Tensor
---@return table?, integer?
local function first_place(state, columns, mask)
   if mask:any():item() then
      local index = mask:flatten():to("uint8"):argmax():item()
      return columns[index % #columns + 1], state.lines:item(math.floor(index / #columns) + 1)
   end
end

---@class grain.Frame
---@field columns string[] the names, in order
---@field types table<string, "number"|"text"> by name
---@field rows integer
local Frame = {}
local meta = { __name = "Frame", __index = Frame }

--- Returns one column, as a float64 vector of numbers or a list of strings. A missing cell is NaN in both.
---@param name string|integer
---@return grain.Tensor|(string|number)[]
function Frame:column(name)
   local state = state_of("column", self)
   local column = find("column", state, name)
   local cells = state.cells:select(2, column.position)
   if not column.is_text then
      return (cells:clone())
   end
   local values, list = native.values(cells), {}
   for i = 1, cells:numel() do
      list[i] = meaning(state, column, values[i - 1])
   end
   return list
end

---@param state grain.FrameState
---@param column table
---@param row integer of a cell to show, or 0
local function refuse_text(state, column, row)
   local example, fix = "", ""
   if row > 0 then
      local word = meaning(state, column, state.cells:item(row, column.position))
      example = (" (%s at line %d)"):format(errors.describe(word), state.lines:item(row))
      if exact_integers.split(word) then
         fix = ', or give dtype = "int64" for whole numbers'
      elseif tonumber(word) then
         fix = (", or read it with numbers = { %q }"):format(column.name)
      end
   end
   errors.raise(
      "tensor: column '%s' holds text%s; frame:codes numbers its values%s",
      column.name,
      example,
      fix
   )
end

--- How a column's missing cells are filled: a number, "mean", "median" or nil.
---@param fill any
---@param column table
---@return any
local function fill_for(fill, column)
   if type(fill) == "table" then
      return fill[column.name]
   end
   return fill
end

--- Between two middle values, a median is their mean, where the op takes the lower.
local STATISTICS = {
   mean = ops.mean,
   median = function(x)
      return ops.median(x) / 2 - ops.median(-x) / 2
   end,
}

--- `x` with its missing cells filled, except where the fill is itself NaN.
---@param state grain.FrameState
---@param columns table[]
---@param x grain.Tensor
---@param fill any
---@return grain.Tensor
local function filled(state, columns, x, fill)
   for name, how in entries(type(fill) == "table" and fill or {}) do
      check.argument("tensor", "a key of fill", name, check.string())
      check.argument("tensor", "fill." .. find("tensor", state, name).name, how, FILL)
   end
   local missing, values, unfilled = x:isnan(), {}, {}
   if not missing:any():item() then
      return x
   end
   for j, column in ipairs(columns) do
      local how = fill_for(fill, column)
      if STATISTICS[how] then
         local present = x:select(2, j)[missing:select(2, j):eq(0)]
         local value = present:numel() > 0 and STATISTICS[how](present):item()
         how = value == value and value or nil
      end
      values[j], unfilled[j] = how or NAN, not how
   end
   local column, line =
      first_place(state, columns, missing:logical_and(tensor.from_table(unfilled, { dtype = "bool" })))
   if column then
      local how = fill_for(fill, column)
      local fix = how and "and among the others there is no " .. how
         or 'so give fill = a number, "mean" or "median"'
      errors.raise("tensor: the cell of column '%s' at line %d is missing, %s", column.name, line, fix)
   end
   return (ops.where(missing, tensor.from_table(values, { dtype = "float64" }), x))
end

--- This and the loops over rows are not closures, since a JIT trace would keep one alive, with its frame.
---@param cell number
---@param row integer
---@param state grain.FrameState
---@param column table
---@return number?, number?
local function parts_of(cell, row, state, column)
   local high, low = exact_integers.split(meaning(state, column, cell))
   return high or refuse_text(state, column, row), low
end

--- Returns a list of numeric columns as a matrix of rows × columns, or a single column as a vector. It raises
--- on text, on a missing cell without `fill`, and on a whole number that the dtype would round. `fill` is a
--- number, "mean", "median", or a table of those by column name. `dtype` is "float32" by default.
---@param names? string|integer|(string|integer)[] all by default
---@param options? { fill?: number|string|table, dtype?: string }
---@return grain.Tensor
function Frame:tensor(names, options)
   local state = state_of("tensor", self)
   if
      options == nil
      and check.is_plain(names)
      and type(next(names --[[@as table]])) == "string"
   then
      names, options = nil, names --[[@as table]]
   end
   local given, columns, indices = check.options("tensor", options, TENSOR), {}, {}
   names = names == nil and self.columns or check.argument("tensor", "names", names, NAMES)
   for j, name in ipairs(type(names) == "table" and names or { names }) do
      columns[j] = find("tensor", state, name)
      indices[j] = columns[j].position - 1
      if columns[j].is_text and (given.dtype ~= "int64" or STATISTICS[fill_for(given.fill, columns[j])]) then
         refuse_text(state, columns[j], columns[j].first_word)
      end
   end
   local chosen = state.cells:index_select(2, tensor.from_table(indices, { dtype = "int64" }))
   local highs = {}
   for j, column in ipairs(columns) do
      highs[j] = column.is_text
            and exact_integers.take_high_parts(chosen:select(2, j), parts_of, state, column)
         or nil
   end
   local exact = filled(state, columns, chosen, given.fill)
   local x = exact:to(given.dtype)
   local column, line = first_place(state, columns, exact_integers.changed_cells(x, exact, chosen))
   if column then
      local message = "tensor: %s cannot hold the cell of column '%s' at line %d; dtype = \"float64\" can"
      errors.raise(message, x.dtype, column.name, line)
   end
   for j, high in entries(highs) do
      x:select(2, j):add_(high)
   end
   return type(names) == "table" and x or x:squeeze(2)
end

--- A column's distinct values, sorted.
---@param state grain.FrameState
---@param column table
---@param cells table<integer, number>
---@return (string|number)[]
local function levels_of(state, column, cells)
   local levels, seen = {}, {}
   for i = 0, state.lines:numel() - 1 do
      local cell = cells[i]
      if cell == cell and not seen[cell] then
         seen[cell], levels[#levels + 1] = true, meaning(state, column, cell)
      end
   end
   table.sort(levels)
   return levels
end

---@param levels any
---@param column table
---@return table<string|number, integer>
local function codes_of(levels, column)
   local codes, kind = {}, column.is_text and "string" or "number"
   if kind == "number" and check.is_list_of(levels, check.string().test) and levels[1] then
      local message = "codes: the levels are strings, but column '%s' has no text; read it with text = { %q }"
      errors.raise(message, column.name, column.name)
   end
   local rule = check.rule(("a list of distinct %ss"):format(kind), function(list)
      local count = 0
      return check.is_list_of(list, function(level)
         if type(level) == kind and level == level and not codes[level] then
            codes[level], count = count, count + 1
            return true
         end
      end)
   end)
   check.argument("codes", "levels", levels, rule())
   return codes
end

---@param codes any
---@param state grain.FrameState
---@param column table
---@param cells any
---@param rows integer
---@param by_level table
local function fill_codes(codes, state, column, cells, rows, by_level)
   local by_cell = {}
   for i = 0, rows - 1 do
      local cell = cells[i]
      if cell == cell and not by_cell[cell] then
         by_cell[cell] = by_level[meaning(state, column, cell)]
            or errors.raise(
               "codes: %s at line %d of column '%s' is not among the levels",
               errors.describe(meaning(state, column, cell)),
               state.lines:item(i + 1),
               column.name
            )
      end
      codes[i] = by_cell[cell] or -1
   end
end

--- Encodes a column as categories. Returns an int64 vector of codes from 0, and the list of levels, in which
--- code c is `levels[c + 1]`. A missing cell has code -1. Pass the training data's levels to encode other
--- data the same way.
---@param name string|integer
---@param levels? (string|number)[] by default the column's distinct values, sorted
---@return grain.Tensor codes, (string|number)[] levels
function Frame:codes(name, levels)
   local state = state_of("codes", self)
   local column, rows = find("codes", state, name), state.lines:numel()
   if column.twins[1] > 0 then
      errors.raise(
         "codes: lines %d and %d of column '%s' write %.14g differently; read it with text = { %q } to keep "
            .. "them apart, or with numbers = { %q } to merge them",
         state.lines:item(column.twins[1]),
         state.lines:item(column.twins[2]),
         column.name,
         state.cells:item(column.twins[1], column.position),
         column.name,
         column.name
      )
   end
   local cells = native.values(state.cells:select(2, column.position))
   levels = levels == nil and levels_of(state, column, cells) or levels --[[@as table]]
   local by_level = codes_of(levels, column)
   local codes = native.from_values({ rows }, rows, "int64", fill_codes, state, column, cells, rows, by_level)
   return codes, levels
end

---@param state grain.FrameState
---@param column table
---@return string
local function summary(state, column)
   local cells, first = state.cells:select(2, column.position), {}
   for i = 1, math.min(cells:numel(), 3) do
      local value = meaning(state, column, cells:item(i))
      first[i] = value ~= value and "NaN" or errors.describe(value)
   end
   local missing = cells:isnan():sum():item()
   return ("%-6s  %s%s%s"):format(
      column.is_text and "text" or "number",
      table.concat(first, ", "),
      cells:numel() > #first and ", ..." or "",
      missing > 0 and (" (%d missing)"):format(missing) or ""
   )
end

function meta.__tostring(self)
   local state, names, widest = states[self], {}, 0
   local count = #state.columns
   local lines = { ("Frame of %d rows and %d columns"):format(state.lines:numel(), count) }
   for j = 1, math.min(count, MOST_SHOWN) do
      names[j] = printing.printable(state.columns[j].name)
      widest = math.max(widest, printing.width(names[j]))
   end
   for j, name in ipairs(names) do
      local padding = (" "):rep(widest - printing.width(name))
      lines[j + 1] = ("  %s%s  %s"):format(name, padding, summary(state, state.columns[j]))
   end
   lines[#lines + 1] = count > MOST_SHOWN and ("  and %d more"):format(count - MOST_SHOWN) or nil
   return table.concat(lines, "\n")
end

--- For a notebook's table: returns a function that gives the value at a row and a column.
---@param self grain.Frame
---@return fun(row: integer, column: integer): any
function meta.__cell(self)
   local state = states[self]
   return function(row, column)
      return (meaning(state, state.columns[column], state.cells:item(row, column)))
   end
end

--- A frame of the tensors that runtime/io/csv/csv.h describes.
---@param cells grain.Tensor
---@param lines grain.Tensor
---@param kinds grain.Tensor
---@param bytes grain.Tensor
---@param starts grain.Tensor
---@return grain.Frame
return function(cells, lines, kinds, bytes, starts)
   local self = setmetatable({ columns = {}, types = {}, rows = lines:numel() }, meta)
   local columns, positions = {}, {}
   for j, kind in ipairs(kinds:totable()) do
      local name, is_text = reader.string(bytes, starts, j - 1), kind[1] == 1
      self.columns[j], self.types[name], positions[name] = name, is_text and "text" or "number", j
      columns[j] =
         { name = name, position = j, is_text = is_text, first_word = kind[2], twins = { kind[3], kind[4] } }
   end
   states[self] = {
      cells = cells:keep(),
      lines = lines:keep(),
      bytes = bytes:keep(),
      starts = starts:keep(),
      columns = columns,
      positions = positions,
   }
   return self
end
