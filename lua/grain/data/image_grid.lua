-- Tiling a batch of images into one, pixel for pixel.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local ops = require "grain.tensor.ops"
local tables = require "grain.tensor.tables"

local IMAGES = check.list("a tensor or a list of tensors", handles.is_tensor, 1, true)()
local OPTIONS = {
   nrow = check.count(8),
   padding = check.whole(2),
   pad_value = check.number(0),
   normalize = check.boolean(false),
}

--- Returns one image with the given ones in rows of `nrow`, and `padding` pixels around each. They are batch
--- × channels × height × width, or a list. `normalize` scales the values to 0..1 first.
---@param images grain.Tensor|grain.Tensor[]
---@param options? table nrow, padding, pad_value, normalize
---@return grain.Tensor
local function make_grid(images, options)
   local o = check.options("make_grid", options, OPTIONS)
   local batch = check.argument("make_grid", "images", images, IMAGES)
   batch = handles.is_tensor(batch) and batch or ops.stack(batch)
   if batch.ndim ~= 4 or batch:numel() == 0 then
      errors.raise(
         "make_grid: the images must be batch x channels x height x width, and not empty, but have shape %s",
         tables.shape_text(batch.shape)
      )
   elseif o.normalize then
      batch = batch.dtype == "float64" and batch or batch:to("float32")
      batch = (batch - batch:min()) / (batch:max() - batch:min()):clamp(1e-5)
   end
   local count, channels, height, width = unpack(batch.shape)
   local columns, gap, fill = math.min(o.nrow, count), o.padding, { value = o.pad_value }
   local rows = math.ceil(count / columns)
   local grid = ops.pad(batch, { gap, 0, gap, 0, 0, 0, 0, rows * columns - count }, fill)
      :reshape(rows, columns, channels, height + gap, width + gap)
      :permute(3, 1, 4, 2, 5)
      :reshape(channels, rows * (height + gap), columns * (width + gap))
   return (ops.pad(grid, { 0, gap, 0, gap }, fill))
end

return { make_grid = make_grid }
