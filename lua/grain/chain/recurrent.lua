-- RNN, LSTM and GRU: layers of cells, run over whole sequences.

local Chain = require("grain.chain.base").Chain
local cells = require "grain.chain.cells"
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local ops = require "grain.tensor.ops"

local OPTIONS =
   { layers = check.layers(1), bidirectional = check.boolean(false), dropout = check.fraction(0) }
local CALL = { lengths = check.any() }

--- `cells[i]` runs layer i forwards, and `reverse_cells[i]` backwards.
---@class grain.Recurrent: grain.Chain
---@field kind grain.CellKind
local Recurrent = Chain:extend("Recurrent")

---@param inputs integer
---@param hidden integer
---@param options? table layers, bidirectional, dropout (between layers), and a cell's options
function Recurrent:init(inputs, hidden, options)
   local given = cells.check(self, check.merge(self.kind.options, OPTIONS), inputs, hidden, options)
   local for_cell = {}
   for name in entries(self.kind.options) do
      for_cell[name] = given[name]
   end
   self.dropout, self.cells = given.dropout, {}
   self.reverse_cells = given.bidirectional and {} or nil
   for layer = 1, given.layers do
      self.cells[layer] = self.kind.class(inputs, hidden, for_cell)
      if given.bidirectional then
         self.reverse_cells[layer] = self.kind.class(inputs, hidden, for_cell)
      end
      inputs = given.bidirectional and 2 * hidden or hidden
   end
end

---@param x grain.Tensor batch x time x inputs
---@param state? grain.Tensor|grain.Tensor[] h, or an LSTM's { h, c }: layers*directions x batch x hidden
---@param options? { lengths?: grain.Tensor }
---@return grain.Tensor y batch x time x directions*hidden
---@return grain.Tensor|grain.Tensor[] state after each sample's last step
function Recurrent:forward(x, state, options)
   local lengths = check.options("forward", options, CALL).lengths
   local directions, h, c = { self.cells, self.reverse_cells }, {}, {}
   for layer = 1, #self.cells do
      if layer > 1 and self.dropout > 0 then
         x = ops.dropout(x, self.dropout, self.training)
      end
      local y = {}
      for i, direction in ipairs(directions) do
         local slot = #h + 1
         y[i], h[slot], c[slot] = cells.run(
            direction[layer],
            x,
            state,
            { lengths = lengths, reverse = i == 2, slot = slot, slots = #self.cells * #directions }
         )
      end
      x = y[2] and ops.cat(y, -1) or y[1]
   end
   return x, c[1] and { ops.stack(h), ops.stack(c) } or ops.stack(h)
end

local classes = {}
for name, kind in entries(cells.KINDS) do
   classes[name], classes[name .. "Cell"] = Recurrent:extend(name), kind.class
   classes[name].kind = kind
end

return classes
