-- Running a program on C's evaluator, and supplying the nodes that it leaves to Lua.

local autograd = require "grain.autograd.autograd"
local document = require "grain.symbol.document"
local errors = require "grain.core.errors"
local find_custom_op = require("grain.autograd.custom_op").find
local gradients = require "grain.ffi.gradients"
local graph = require "grain.symbol.graph"
local invoke = require "grain.ffi.invoke"
local listening = require "grain.symbol.listening"
local ops = require "grain.tensor.ops"
local symbols = require "grain.ffi.symbols"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local evaluation = {}

---@class grain.EvaluationMode
---@field train? boolean
---@field create_graph? boolean whether the results of `grad` nodes will be differentiated
---@field constants? table<grain.Node, grain.Tensor> in place of the nodes' own: copies on a device
---@field device? string for the ops that make a tensor from nothing

--- Readies a program to run.
---@param program grain.Program
---@return grain.Program
function evaluation.prepare(program)
   program.graph = program.graph or symbols.new_graph(document.of(program, false))
   return program
end

--- The gradients of the outputs' sum, each weighted by its head if it has one. A target that none
--- reaches gets zeros.
---@param outputs grain.Tensor[]
---@param heads table<integer, grain.Tensor>
---@param targets grain.Tensor[]
---@param options table for grain.grad
---@return grain.Tensor[]
function evaluation.gradients(outputs, heads, targets, options)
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

---@param args table those of a `custom` node, with tensors for references
---@return grain.Tensor[]
function evaluation.custom(args)
   local op = find_custom_op(args.op) --[[@as function]]
   if not op then
      errors.raise("no custom op is named '%s'; define it with grain.custom_op first", args.op)
   end
   return { op(unpack(args.inputs)) }
end

--- Calls `step` for each node, and returns what `finish` makes of each output. An error names the node.
---@param who string
---@param program grain.Program
---@param mode grain.EvaluationMode
---@param step fun(run: grain.Evaluation, position: integer, fetch: fun(ref: grain.Ref): grain.Tensor)
---@param finish fun(ref: grain.Ref, fetch: function): any
---@return table
function evaluation.each(who, program, mode, step, finish)
   local run, outputs, name = symbols.new_evaluation(program.graph, mode.device, mode.train or false), {}, nil
   local function fetch(ref)
      return run:result(program.positions[ref.node], ref.result)
   end
   local ok, problem = pcall(function()
      for i = 1, #program.nodes do
         name = program.names[i]
         step(run, i, fetch)
      end
      name = nil
      for i, ref in ipairs(program.outputs) do
         outputs[i] = finish(ref, fetch)
      end
   end)
   run:free()
   if not ok and name then
      errors.raise("%s: node '%s': %s", who, name, errors.without_place(problem))
   end
   errors.propagate(ok, problem)
   return outputs
end

--- The outputs, given a tensor for each variable by name.
---@param who string
---@param program grain.Program
---@param tensors table<string, any>
---@param mode grain.EvaluationMode
---@return grain.Tensor[]
function evaluation.run(who, program, tensors, mode)
   local function step(run, i, fetch)
      local node = program.nodes[i]
      if not graph.SPECIAL[node.op] then
         run:apply(i)
      elseif node.op == "variable" then
         run:supply(i, { tensors[program.names[i]] })
      elseif node.op == "constant" then
         run:supply(i, { autograd.detach(mode.constants[node]) })
      else
         local args = graph.map(node.args, graph.is_ref, fetch)
         local options = { retain_graph = true, create_graph = mode.create_graph }
         local grads = args.of and evaluation.gradients(args.of, {}, args.wrt, options)
         run:supply(i, grads or evaluation.custom(args))
      end
   end
   return evaluation.each(
      who,
      program,
      mode,
      invoke.listener and listening(program, step) or step,
      function(ref, fetch)
         return fetch(ref)
      end
   )
end

return evaluation
