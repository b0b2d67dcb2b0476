-- Turning a call of an op into the arguments of a node, for symbols and for export.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local graph = require "grain.symbol.graph"
local invoke = require "grain.ffi.invoke"
local members = require "grain.chain.members"
local next = require "grain.core.next"
local symbols = require "grain.ffi.symbols"

local calls = {}

--- Whether the op writes into its first argument.
---@param op string
---@return boolean
function calls.writes(op)
   return op:sub(-1) == "_" or op == "assign" or op == "assign_by"
end

local STAND_IN = symbols.placeholder({}, "float32"):keep()

local function stand_in()
   return STAND_IN
end

--- The arguments by their parameters' names, once C has found that they fit the op.
---@param op string
---@param is_input fun(value: any): boolean
---@param ... any
---@return table<string, any>
function calls.by_name(op, is_input, ...)
   local given, count, args = { ... }, select("#", ...), {}
   local last, dry = given[count], graph.map(given, is_input, stand_in)
   if check.is_plain(last) and last[1] == nil and next(last) then
      dry[count], args, given[count] = graph.map(last, is_input, stand_in), check.merge(last), nil
   end
   invoke.check(op, unpack(dry, 1, count))

   local schema, i = symbols.schema(op), 1
   for _, name in ipairs(schema) do
      local value = given[i]
      if name == schema.spread and (type(value) == "number" or is_input(value)) then
         value = {}
         while type(given[i]) == "number" or is_input(given[i]) do
            value[#value + 1], i = given[i], i + 1
         end
      else
         i = i + 1
      end
      local no_options = i == count + 1 and check.is_plain(value) and not next(value)
      if value ~= nil and not (no_options and not schema.lists[name]) then
         args[name] = value
      end
   end
   return args
end

--- The outermost and the innermost of the chains that are running.
---@return grain.Chain?, grain.Chain?
function calls.running_chains()
   local outermost, innermost
   for level = 2, math.huge do
      local frame = debug.getinfo(level, "f")
      if not frame then
         break
      elseif frame.func == errors.chain_call then
         outermost = select(2, debug.getlocal(level, 1))
         innermost = innermost or outermost
      end
   end
   return outermost, innermost
end

--- The node for a real tensor: a variable if it is trained or a buffer, and otherwise a constant.
---@param x grain.Tensor
---@return grain.Node
function calls.holder(x)
   local role = members.role(x) or (x.requires_grad and "parameter" or nil)
   local node =
      { op = role and "variable" or "constant", kind = role, value = x, shape = x.shape, dtype = x.dtype }
   node.role = role == "buffer" and "auxiliary" or role
   local root = members.role(x) and calls.running_chains()
   local aliases = root and select(3, members.tensors(root))[x]
   if aliases then
      node.chain, node.suffix = root, aliases[1]
   end
   return graph.node(node)
end

return calls
