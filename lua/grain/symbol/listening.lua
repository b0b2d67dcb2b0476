-- Telling `invoke.listener` of the ops that C's evaluator runs, as if a script had called them. That is how
-- `fit` finds the denominator of a loss that an imported model computes, or takes part in.

local entries = require "grain.core.entries"
local graph = require "grain.symbol.graph"
local invoke = require "grain.ffi.invoke"
local schemas = require "grain.ffi.schemas"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

--- For each node's position, the position of the last node that reads each of its results.
---@param program grain.Program
---@return table<integer, table<integer, number>>
local function last_readers(program)
   local readers = {}
   local function note(refs, reader)
      for _, ref in ipairs(refs) do
         readers[program.positions[ref.node]][ref.result] = reader
      end
   end
   for i, node in ipairs(program.nodes) do
      readers[i] = {}
      note(node.inputs, i)
   end
   note(program.outputs, math.huge)
   return readers
end

--- An op's arguments as a script gives them: by position, and then a table of any options.
---@param op string
---@param args table<string, any> by name
---@return any ...
local function as_call(op, args)
   local list, options = {}, nil
   for i, parameter in ipairs(schemas.of(op).parameters) do
      local value = args[parameter.name]
      if not parameter.by_name_only then
         list[i] = value
      elseif value ~= nil then
         options = options or {}
         options[parameter.name] = value
      end
   end
   list[table.maxn(list) + 1] = options
   return unpack(list, 1, table.maxn(list))
end

--- Wraps the function that runs each node of a program. The listener writes its notes on tensors' handles, so
--- each handle is held until its last use.
---@param program grain.Program
---@param step fun(run: grain.Evaluation, position: integer, fetch: function)
---@return fun(run: grain.Evaluation, position: integer, fetch: function)
return function(program, step)
   local readers, held = last_readers(program), {}
   local function value_of(ref)
      return held[program.positions[ref.node]][ref.result]
   end
   return function(run, i, fetch)
      local node = program.nodes[i]
      step(run, i, fetch)
      held[i] = {}
      for result in entries(readers[i]) do
         local size = run:size(i, result)
         held[i][result] = size or run:result(i, result)
         if not (size or graph.SPECIAL[node.op]) then
            local args = graph.map(node.args, graph.is_ref, value_of)
            invoke.listener(node.op, held[i][result], as_call(node.op, args))
         end
      end
      for _, ref in ipairs(node.inputs) do
         local source = program.positions[ref.node]
         if readers[source][ref.result] == i then
            held[source][ref.result] = nil
         end
      end
   end
end
