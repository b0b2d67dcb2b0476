-- A chain as text: a tree of its layers, or a table of them.

local autograd = require "grain.autograd.autograd"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"
local printing = require "grain.core.printing"
local quantized = require "grain.chain.quantized_weight"
local tables = require "grain.tensor.tables"

local format = {}

---@param count number
---@return string
local function with_commas(count)
   return (("%.0f"):format(count):reverse():gsub("%d%d%d", "%0,"):reverse():gsub("^,", ""))
end

---@param count number
---@return string
local function parameter_count(count)
   return ("%s parameter%s"):format(with_commas(count), count == 1 and "" or "s")
end

---@class grain.OwnTensor
---@field tensor grain.Tensor
---@field text string its name and shape
---@field count integer of its parameters: 0 for a buffer

--- The parameters and buffers that a chain holds itself, rather than through another chain. The buffers of
--- a quantised weight count as that weight.
---@param chain grain.Chain
---@return grain.OwnTensor[]
local function own_tensors(chain)
   local list, own = {}, quantized.of(chain)
   local is_hidden = check.set_of(own and quantized.BUFFERS or {})
   if own then
      local text = ("weight %s %s"):format(tables.shape_text(quantized.describe(chain).shape), own.format)
      list[1] = { tensor = chain.weight_codes, text = text, count = tables.count(own.shape) }
   end
   members.search(chain, function(value, name, _, key, is_transposed)
      if members.role(value) and not is_hidden[name] then
         local shape = (is_transposed and chain[key] or value).shape
         local count = members.role(value) == "parameter" and value:numel() or 0
         list[#list + 1] = { tensor = value, text = name .. " " .. tables.shape_text(shape), count = count }
      end
      return members.is_chain(value)
   end)
   return list
end

---@param chain grain.Chain
---@return string
local function line_of(chain)
   local count, shapes = members.count((members.tensors(chain, "parameter"))), {}
   local seen = {}
   for _, layer in ipairs((members.chains(chain))) do
      local own = quantized.of(layer)
      if own and not seen[layer.weight_codes] then
         seen[layer.weight_codes], count = true, count + tables.count(own.shape)
      end
   end
   for i, own in ipairs(own_tensors(chain)) do
      shapes[i] = own.text
   end
   return getmetatable(chain).__name
      .. (shapes[1] and "(" .. table.concat(shapes, ", ") .. ")" or "")
      .. (count > 0 and "  " .. parameter_count(count) or "")
      .. (members.state(chain).frozen and "  frozen" or "")
end

--- An op's name. A function of the script's own has none.
---@param fn function
---@return string?
function format.name_of(fn)
   for _, name in ipairs(check.names(ops.public)) do
      if ops.public[name] == fn then
         return name
      end
   end
end

--- The chains that a chain holds itself, and the functions that it holds by position, as a Sequential does.
---@param chain grain.Chain
---@return { name: string, value: any }[]
local function layers_in(chain)
   local layers, position = {}, 1
   local function add_functions_before(last)
      while position < last and chain[position] do
         local value = chain[position]
         layers[#layers + 1] = type(value) == "function" and { name = tostring(position), value = value }
            or nil
         position = position + 1
      end
   end
   members.search(chain, function(value, name, _, key)
      if members.is_chain(value) then
         add_functions_before(name == tostring(key) and tonumber(key) or 0)
         layers[#layers + 1] = { name = name, value = value }
         return true
      end
   end)
   add_functions_before(math.huge)
   return layers
end

--- The tree of a chain's layers. A layer that appears twice is expanded only the first time.
---@param root grain.Chain
---@return string
function format.tree(root)
   local lines, shown = { line_of(root) }, { [root] = "the whole" }
   local function add_layers(chain, prefix, indent)
      for _, layer in ipairs(layers_in(chain)) do
         local value, label = layer.value, indent .. layer.name .. ": "
         if type(value) == "function" then
            lines[#lines + 1] = label .. (format.name_of(value) or "function")
         elseif shown[value] then
            lines[#lines + 1] = ("%s%s, the same as %s"):format(
               label,
               getmetatable(value).__name,
               shown[value]
            )
         else
            lines[#lines + 1], shown[value] = label .. line_of(value), prefix .. layer.name
            add_layers(value, shown[value] .. ".", indent .. "  ")
         end
      end
   end
   add_layers(root, "", "  ")
   for i, line in ipairs(lines) do
      lines[i] = printing.printable(line)
   end
   return table.concat(lines, "\n")
end

--- Runs the first chain in eval mode, and returns the shape of the first result of each.
---@param chains grain.Chain[]
---@param ... any
---@return table<grain.Chain, string>
local function output_shapes(chains, ...)
   local shapes, removers = {}, {}
   local function note(layer, _, output)
      shapes[layer] = handles.is_tensor(output) and tables.shape_text(output.shape) or nil
   end
   for i, chain in ipairs(chains) do
      removers[i] = members.add_hook(chain, note)
   end
   local ok, problem = pcall(members.in_eval_mode, chains[1], autograd.no_grad, chains[1], ...)
   for _, remove in ipairs(removers) do
      remove()
   end
   errors.propagate(ok, problem)
   return shapes
end

--- A row for each layer, with the parameters that it is the first to hold, and the totals. Given an
--- example of the arguments, it also shows the shape of each layer's output.
---@param root grain.Chain
---@param ... any
---@return string
function format.summary(root, ...)
   local chains, names = members.chains(check.argument("summary", "self", root, members.CHAIN))
   local outputs = select("#", ...) > 0 and output_shapes(chains, ...)
   local rows, seen, total, frozen = { { "name", "class", "tensors", "output", "parameters" } }, {}, 0, 0
   for i, chain in ipairs(chains) do
      local count, texts = 0, {}
      for j, own in ipairs(own_tensors(chain)) do
         local x, is_parameter = own.tensor, members.role(own.tensor) == "parameter" or own.count > 0
         local is_frozen = is_parameter and not x.requires_grad
         local size = not seen[x] and own.count or 0
         texts[j] = own.text .. (seen[x] and " (tied)" or is_frozen and " (frozen)" or "")
         seen[x], count, frozen = true, count + size, frozen + (is_frozen and size or 0)
      end
      local class, output = getmetatable(chain).__name, outputs and outputs[chain] or ""
      rows[i + 1] = { names[i], class, table.concat(texts, ", "), output, with_commas(count) }
      total = total + count
   end
   for _, row in ipairs(outputs and {} or rows) do
      table.remove(row, 4)
   end
   return ("%s\n%s: %s trainable, %s frozen"):format(
      table.concat(printing.aligned(rows, #rows[1]), "\n"),
      parameter_count(total),
      with_commas(total - frozen),
      with_commas(frozen)
   )
end

return format
