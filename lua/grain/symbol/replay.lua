-- Running a program's nodes, in order, on tensors.

local autograd = require "grain.autograd.autograd"
local errors = require "grain.core.errors"
local find_custom_op = require("grain.autograd.custom_op").find
local gradients = require "grain.ffi.gradients"
local graph = require "grain.symbol.graph"
local ops = require "grain.tensor.ops"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local replay = {}

---@class grain.ReplayMode
---@field train? boolean
---@field create_graph? boolean whether the results of `grad` nodes will be differentiated
---@field constants? table<grain.Node, grain.Tensor> in place of the nodes' own: copies on a device
---@field beside? grain.Tensor ops that make a tensor from nothing make it on this one's device

--- The gradients of the outputs' sum, each weighted by its head if it has one. A target that none
--- reaches gets zeros.
---@param outputs grain.Tensor[]
---@param heads table<integer, grain.Tensor>
---@param targets grain.Tensor[]
---@param options table for grain.grad
---@return grain.Tensor[]
function replay.gradients(outputs, heads, targets, options)
   local ys, seeds, grads = {}, {}, {}
   for i, y in ipairs(outputs) do
      if y.requires_grad then
         ys[#ys + 1], seeds[#seeds + 1] = y, heads[i] or ops.ones_like(y)
      end
   end
   if ys[1] and targets[1] then
      grads =
         gradients.backward(ys, seeds, targets, options.retain_graph or false, options.create_graph or false)
   end
   for i, x in ipairs(targets) do
      grads[i] = grads[i] or ops.zeros_like(x)
   end
   return grads
end

---@param name string
---@return function
local function custom_op(name)
   local op = find_custom_op(name)
   if not op then
      errors.raise("no custom op is named '%s'; define it with grain.custom_op first", name)
   end
   return op --[[@as function]]
end

--- The results of a node that is neither a variable nor a constant.
---@param node grain.Node
---@param args table its arguments, with tensors for references
---@param mode grain.ReplayMode
---@return grain.Tensor[]
function replay.apply(node, args, mode)
   local results
   if node.follows and not mode.train then
      args[node.follows] = type(args[node.follows]) == "number" and 0
   end
   if node.op == "grad" then
      results = replay.gradients(
         args.of,
         {},
         args.wrt,
         { retain_graph = true, create_graph = mode.create_graph }
      )
   elseif node.op == "custom" then
      results = { custom_op(args.op)(unpack(args.inputs)) }
   elseif node.no_grad then
      results = autograd.detach({
         autograd.no_grad(ops[node.op] --[[@as function]], args),
      })
   else
      results = { ops[node.op](args) }
   end
   if not results[1] and node.results == 1 then
      results[1] = args.x -- a subscript's assignment returns nothing
   end
   if #results ~= node.results then
      errors.raise(
         "%s gave %d results, but the symbol has %d; ask for them all with results(%d)",
         node.op,
         #results,
         node.results,
         #results
      )
   end
   return results
end

--- Asks `step` for the results of each node, drops them after their last use, and returns the
--- outputs. An error names the node.
---@param who string
---@param program grain.Program
---@param step fun(node: grain.Node, name: string, fetch: fun(ref: grain.Ref): any): table
---@return table
function replay.each(who, program, step)
   local values, positions, last_uses, at = {}, program.positions, program.last_uses, {}
   local function fetch(ref)
      return values[positions[ref.node]][ref.result]
   end
   local ok, problem = pcall(function()
      for i, node in ipairs(program.nodes) do
         at.name = program.names[i]
         values[i] = step(node, at.name, fetch)
         for _, ref in ipairs(node.inputs) do
            local source = positions[ref.node]
            values[source] = last_uses[source] > i and values[source] or nil
         end
      end
   end)
   if not ok then
      local _, place = pcall(errors.raise, "")
      local text = tostring(problem)
      errors.raise(
         "%s: node '%s': %s",
         who,
         at.name,
         text:sub(1, #place) == place and text:sub(#place + 1) or text
      )
   end
   local outputs = {}
   for i, ref in ipairs(program.outputs) do
      outputs[i] = fetch(ref)
   end
   return outputs
end

--- The outputs, given a tensor for each variable by name.
---@param who string
---@param program grain.Program
---@param tensors table<string, any>
---@param mode grain.ReplayMode
---@return grain.Tensor[]
function replay.run(who, program, tensors, mode)
   return replay.each(who, program, function(node, name, fetch)
      if node.op == "variable" or node.op == "constant" then
         local value = mode.constants and mode.constants[node] or node.value
         return { node.op == "variable" and tensors[name] or autograd.detach(value) }
      end
      local args = graph.map(node.args, graph.is_ref, fetch)
      for _, parameter in ipairs(mode.beside and not node.inputs[1] and graph.parameters_of(node.op) or {}) do
         args.device = parameter == "device" and mode.beside.device or args.device
      end
      return replay.apply(node, args, mode)
   end)
end

return replay
