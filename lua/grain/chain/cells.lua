-- Recurrent cells: the parameters of one layer in one direction, and a single step of it.

local Chain = require("grain.chain.base").Chain
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local init = require "grain.init"
local initializer = require "grain.chain.initializer"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"

local ACTIVATIONS = { "tanh", "sigmoid", "relu", "hard_sigmoid", "identity" }
local FORGET_GATE = 2

local PLAIN = {
   bias = check.boolean(true),
   activation = check.one_of(ACTIVATIONS, "tanh"),
   init = initializer.rule(),
   recurrent_init = initializer.rule(),
   bias_init = initializer.rule(),
}
local GATED = check.merge(PLAIN, { gate_activation = check.one_of(ACTIVATIONS, "sigmoid") })

---@class grain.CellKind
---@field name string as the op knows it
---@field gates integer
---@field options table<string, grain.Rule>
---@field class grain.Cell

--- The weights are inputs x gates and hidden x gates, with PyTorch's names and order of gates.
---@class grain.Cell: grain.Chain
---@field kind grain.CellKind
local Cell = Chain:extend("Cell")

local cells = {}

--- Checks the arguments that a cell and a whole layer share, and returns the options.
---@param who grain.Chain
---@param rules table<string, grain.Rule>
---@param inputs integer
---@param hidden integer
---@param options? table
---@return table
function cells.check(who, rules, inputs, hidden, options)
   local name = getmetatable(who).__name
   check.argument(name, "inputs", inputs, check.count())
   check.argument(name, "hidden", hidden, check.count())
   options = check.options(name, options, rules)
   if not options.bias and (options.bias_init or options.forget_bias_init) then
      errors.raise("%s: with bias = false there is no bias to initialise", name)
   end
   return options
end

---@param inputs integer
---@param hidden integer
---@param options? table bias, activation, gate_activation, init, recurrent_init, bias_init, forget_bias_init
function Cell:init(inputs, hidden, options)
   self.options = cells.check(self, self.kind.options, inputs, hidden, options)
   local width = self.kind.gates * hidden
   self.weight_ih = members.parameter(ops.zeros(inputs, width))
   self.weight_hh = members.parameter(ops.zeros(hidden, width))
   if self.options.bias then
      self.bias_ih = members.parameter(ops.zeros(width))
      self.bias_hh = members.parameter(ops.zeros(width))
   end
   self:reset_parameters()
end

--- Each gate is initialised as a layer of its own. The two biases add up, so an initialiser sets
--- the first and zeroes the second.
---@return grain.Chain self
function Cell:reset_parameters()
   members.check_self("reset_parameters", self, Cell)
   local options, inputs, hidden = self.options, self.weight_ih:size(1), self.weight_hh:size(1)
   local function fill(parameter, gate, how, fan_in)
      local part = ops.narrow(ops.detach(parameter), -1, (gate - 1) * hidden + 1, hidden)
      if how then
         initializer.apply(how, part, fan_in, hidden)
      else
         init.uniform(part, -hidden ^ -0.5, hidden ^ -0.5)
      end
   end
   for gate = 1, self.kind.gates do
      fill(self.weight_ih, gate, options.init, inputs)
      fill(self.weight_hh, gate, options.recurrent_init, hidden)
      if self.bias_ih then
         local how = gate == FORGET_GATE and options.forget_bias_init or options.bias_init
         fill(self.bias_ih, gate, how, inputs)
         fill(self.bias_hh, gate, how and "zeros", hidden)
      end
   end
   return self
end

--- Runs a cell's parameters through the op, with any of its further options.
---@param cell grain.Cell
---@param x grain.Tensor
---@param state? grain.Tensor|grain.Tensor[]
---@param options table
---@return grain.Tensor ...
function cells.run(cell, x, state, options)
   if cell.kind.name ~= "lstm" then
      if check.is_plain(state) then
         errors.raise("the state must be one tensor or nil, not a table; options come after it")
      end
      options.h = state
   elseif state ~= nil then
      if not (check.is_plain(state) and #state == 2) then
         errors.raise("the state must be { h, c } or nil, not %s", errors.describe(state))
      end
      options.h, options.c = state[1], state[2]
   end
   options.cell, options.bias_ih, options.bias_hh = cell.kind.name, cell.bias_ih, cell.bias_hh
   options.activation, options.gate_activation = cell.options.activation, cell.options.gate_activation
   return ops.recur(x, cell.weight_ih, cell.weight_hh, options)
end

--- One step, from zeros if there is no state.
---@param x grain.Tensor batch x inputs
---@param state? grain.Tensor|grain.Tensor[] h, or an LSTM's { h, c }: each batch x hidden
---@return grain.Tensor ... h, and an LSTM's c
function Cell:forward(x, state)
   return cells.run(self, x, state, {})
end

---@param name string
---@param gates integer
---@param options table<string, grain.Rule>
---@return grain.CellKind
local function define(name, gates, options)
   local class = Cell:extend(name:upper() .. "Cell")
   class.kind = { name = name, gates = gates, options = options, class = class }
   return class.kind
end

cells.KINDS = {
   RNN = define("rnn", 1, PLAIN),
   LSTM = define("lstm", 4, check.merge(GATED, { forget_bias_init = initializer.rule() })),
   GRU = define("gru", 3, GATED),
}

return cells
