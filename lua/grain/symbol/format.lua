-- A program as text: a listing, or a graph for Graphviz.

local check = require "grain.core.check"
local graph = require "grain.symbol.graph"
local printing = require "grain.core.printing"
local shapes = require "grain.symbol.shapes"

local format = {}

---@param program grain.Program
---@param value any
---@return string
local function show(program, value)
   if graph.is_ref(value) then
      return graph.name_of(program, value)
   elseif type(value) ~= "table" then
      return type(value) == "string" and printing.quoted(value) or tostring(value)
   end
   local items = {}
   for i, item in ipairs(value) do
      items[i] = show(program, item)
   end
   return "{" .. table.concat(items, ", ") .. "}"
end

--- A node's arguments in the parameters' order: inputs bare, and the others by name.
---@param program grain.Program
---@param node grain.Node
---@param with_inputs boolean
---@return string[]
local function arguments(program, node, with_inputs)
   local parts = { node.role }
   parts[#parts + 1] = node.shape and shapes.text(node.shape)
   parts[#parts + 1] = node.dtype
   for _, name in ipairs(graph.parameters_of(node.op)) do
      local value = node.args[name]
      if graph.is_ref(value) or (type(value) == "table" and graph.is_ref(value[1])) then
         parts[#parts + 1] = with_inputs and show(program, value) or nil
      elseif value ~= nil then
         parts[#parts + 1] = name
            .. " = "
            .. show(program, value)
            .. (name == node.follows and " if training" or "")
      end
   end
   return parts
end

--- One line for each node, then the outputs.
---@param program grain.Program
---@return string
function format.listing(program)
   local lines = {}
   for i, node in ipairs(program.nodes) do
      lines[i] = ("%s = %s(%s)"):format(
         program.names[i],
         node.op,
         table.concat(arguments(program, node, true), ", ")
      )
      for _, key in ipairs(check.names(node.attrs or {})) do
         lines[i] = ("%s [%s = %s]"):format(lines[i], key, show(program, node.attrs[key]))
      end
   end
   lines[#lines + 1] = "return " .. show(program, program.outputs):sub(2, -2)
   for i, line in ipairs(lines) do
      lines[i] = printing.printable(line)
   end
   return table.concat(lines, "\n")
end

local ESCAPES = { ['"'] = '\\"', ["\\"] = "\\\\", ["\n"] = "\\n", ["&"] = "&amp;" }

---@param program grain.Program
---@return string
function format.dot(program)
   local lines, is_output = { "digraph symbol {" }, {}
   for _, ref in ipairs(program.outputs) do
      is_output[program.positions[ref.node]] = true
   end
   for i, node in ipairs(program.nodes) do
      local label = table.concat({ program.names[i], node.op, unpack(arguments(program, node, false)) }, "\n")
      lines[#lines + 1] = ('  n%d [label="%s", shape=%s%s];'):format(
         i,
         printing.printable_lines(label):gsub('[%c"\\&]', function(character)
            return ESCAPES[character] or " "
         end),
         node.inputs[1] and "box" or "ellipse",
         is_output[i] and ", peripheries=2" or ""
      )
      for _, ref in ipairs(node.inputs) do
         local result = ref.node.results > 1 and (' [label="%d"]'):format(ref.result) or ""
         lines[#lines + 1] = ("  n%d -> n%d%s;"):format(program.positions[ref.node], i, result)
      end
   end
   lines[#lines + 1] = "}\n"
   return table.concat(lines, "\n")
end

return format
