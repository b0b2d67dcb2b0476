-- Translators of convolution, pooling and resizing.

local series = require "grain.onnx.series"

---@type table<string, fun(c: grain.OnnxCall): string?>
local translators = {}

local MOST_SPATIAL = 3

---@param w table a window
---@param i integer
---@return integer
local function span(w, i)
   return (w.size[i] - 1) * w.dilation[i] + 1
end

--- The padding after spatial axis i that gives the result its size in every probe; by choice, as much as
--- before it.
---@param c grain.OnnxCall
---@param i integer
---@return integer?
local function padding_after(c, i)
   local w, size, fitting = c.args, c.inputs[1].shape[2 + i], {}
   for after = 0, w.before[i] + span(w, i) + w.stride[i] do
      local windows = series.map(math.floor, (size + w.before[i] + after - span(w, i)) / w.stride[i]) + 1
      if windows - c.outputs[1].shape[2 + i] == 0 then
         table.insert(fitting, after)
      end
   end
   if not fitting[1] then
      return nil
   elseif fitting[2] and series.varies(size) then
      c.sizes:note_ambiguity()
   end
   return math.min(math.max(w.before[i], fitting[1]), fitting[#fitting])
end

---@param c grain.OnnxCall
---@return table? attributes without the padding; nil if ONNX has no such window, or runtimes lack its dtype
local function window_of(c)
   local w, dtype = c.args, c.outputs[1].dtype
   local is_supported = dtype:find("float") and dtype ~= "float64"
   if not is_supported or #w.size > MOST_SPATIAL or not series.are_fixed(w.size, w.stride) then
      return nil
   end
   local dilations = math.max(unpack(w.dilation)) > 1 and w.dilation or nil
   return { kernel_shape = w.size, strides = w.stride, dilations = dilations, group = w.groups }
end

--- "same" padding with a stride depends on the size of the input, so the graph computes it.
---@param c grain.OnnxCall
---@param x string
---@return string
local function padded_to_same(c, x)
   local g, w, after = c.g, c.args, {}
   ---@type any[]
   local before = { { 0, 0 } }
   for i, stride in ipairs(w.stride) do
      local overhang = g:add("Mod", { g:add("Sub", { g:size(x, 1 + i), 1 }), stride })
      local total = g:add("Max", { g:add("Sub", { span(w, i) - 1, overhang }), 0 })
      before[1 + i] = g:add("Div", { total, 2 })
      after[i] = g:add("Sub", { total, before[1 + i] })
   end
   before[#before + 1] = { 0, 0 }
   return (
      g:add(
         "Pad",
         { x, g:add("Concat", { g:add("Concat", before, { axis = 0 }), unpack(after) }, { axis = 0 }) }
      )
   )
end

--- Before each spatial axis, and then after each.
---@param c grain.OnnxCall
---@return integer[]?
local function pads_of(c)
   local before = c.args.before
   if not series.are_fixed(before) then
      return nil
   end
   local pads = { unpack(before) }
   for i = 1, #before do
      pads[#before + i] = padding_after(c, i)
      if not pads[#before + i] then
         return nil
      end
   end
   return pads
end

function translators.convolve(c)
   local attributes = window_of(c)
   if attributes then
      attributes.pads = pads_of(c)
      local x = attributes.pads and c:operand(1) or padded_to_same(c, c:operand(1))
      return (c.g:add("Conv", { x, c:operand(2), c:operand(3) or nil }, attributes))
   end
end

--- The transposed convolution.
function translators.convolve_input_grad(c)
   local w, attributes, pads, extra = c.args, window_of(c), { unpack(c.args.before) }, {}
   if not attributes then
      return nil
   end
   for i, stride in ipairs(w.stride) do
      local after = (c.inputs[1].shape[2 + i] - 1) * stride
         + span(w, i)
         - w.before[i]
         - c.outputs[1].shape[2 + i]
      pads[#w.stride + i] = series.map(math.max, after, 0)
      extra[i] = series.map(math.max, 0 - after, 0)
      if not series.are_fixed(pads, extra) or extra[i] >= stride then
         return nil
      end
   end
   attributes.pads, attributes.output_padding = pads, extra
   return (c.g:add("ConvTranspose", { c:operand(1), c:operand(2) }, attributes))
end

--- Runtimes refuse padding that is as long as the window, so that is added beforehand.
---@param c grain.OnnxCall
---@param op string
---@param padding number
---@return string?
local function pool(c, op, padding)
   local attributes = window_of(c)
   local pads, x = attributes and pads_of(c), c:operand(1)
   if not attributes or not pads then
      return nil
   elseif math.max(unpack(pads)) < math.min(unpack(c.args.size)) then
      attributes.pads = pads
   else
      x = c.g:add(
         "Pad",
         { x, pads, c.g:constant(padding, c.g.dtypes[x]), { unpack({ 2, 3, 4 }, 1, #pads / 2) } }
      )
   end
   attributes.count_include_pad = op == "AveragePool" and 1 or nil
   return (c.g:add(op, { x }, attributes))
end

function translators.window_max(c)
   return pool(c, "MaxPool", -math.huge)
end

function translators.window_sum(c)
   local means, taps = pool(c, "AveragePool", 0), 1
   for _, size in ipairs(c.args.size) do
      taps = taps * size
   end
   return means and (c.g:add("Mul", { means, taps }))
end

function translators.global_avg_pool(c)
   local axes = {}
   for axis = 3, #c.inputs[1].shape do
      axes[axis - 2] = axis - 1
   end
   return (c.g:add("ReduceMean", { c:operand(1), axes }, { keepdims = c.args.keepdim and 1 or 0 }))
end

local RESIZING = { nearest = "nearest", bilinear = "linear", bicubic = "cubic" }

--- Only where the two agree whatever the rounding: whole factors, or a size for a mode that blends.
function translators.interpolate(c)
   local g, args, mode, shape = c.g, c.args, RESIZING[c.args.mode], c.outputs[1].shape
   local factors = { 1, 1, args.scale_factor[1], args.scale_factor[2] or args.scale_factor[1] }
   local is_whole = factors[3] and series.are_fixed(factors) and factors[3] % 1 == 0 and factors[4] % 1 == 0
   if
      #shape ~= 4
      or args.antialias
      or not mode
      or not (is_whole or mode ~= "nearest" and args.size[1])
      or not c.outputs[1].dtype:find("float")
   then
      return nil
   end
   local mapping = mode == "nearest" and "asymmetric"
      or args.align_corners and "align_corners"
      or "half_pixel"
   local attributes = {
      mode = mode,
      coordinate_transformation_mode = mapping,
      nearest_mode = mode == "nearest" and "floor" or nil,
   }
   local inputs = {
      c:operand(1),
      false,
      is_whole and g:constant(factors, "float32") or false,
      not is_whole and c.sizes:vector(shape) or nil,
   }
   return (g:add("Resize", inputs, attributes))
end

return translators
