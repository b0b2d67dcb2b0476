-- The panel of a grid of images.

local Svg = require "grain.plot.svg"
local check = require "grain.core.check"
local codecs = require "grain.ffi.images"
local errors = require "grain.core.errors"
local escapes = require "grain.text.escapes"
local handles = require "grain.ffi.handles"
local ops = require "grain.tensor.ops"
local series = require "grain.plot.series"
local tables = require "grain.tensor.tables"
local text = require "grain.plot.text"

local floor = math.floor

local MOST_IMAGES, MOST_PIXELS, MOST_CHARACTERS = 256, 512, 32 -- the last two are along a side
local RAMP = " .:-=+*#%@"

---@class grain.ImagePanel: grain.Panel
---@field images grain.Tensor[] uint8, with 1 or 3 channels
---@field labels string[]
---@field columns? integer
---@field note? string
local Grid = {}
Grid.__index = Grid

--- An image shrunk to fit a square, with its height then divided by `squash`.
---@param image grain.Tensor
---@param side integer
---@param squash number
---@return grain.Tensor
local function shrunk(image, side, squash)
   local height, width = image:size(2), image:size(3)
   local scale = math.min(side / math.max(height, width), 1)
   local size = { math.ceil(height * scale / squash - 1e-9), math.ceil(width * scale - 1e-9) }
   return (image:to("float32"):unsqueeze(1):adaptive_avg_pool(size)[1]:round():to("uint8"))
end

--- A character is two pixels, one above the other: two colours, or one shade for both.
---@param image grain.Tensor
---@param side integer
---@param colour boolean
---@return string[] lines, integer width
local function as_text(image, side, colour)
   local small = shrunk(image, side, colour and 1 or 2)
   local rows, lines = small:expand(3, small:size(2), small:size(3)):permute(2, 3, 1):totable(), {}
   for y = 1, #rows, colour and 2 or 1 do
      local glyphs = {}
      for x, pixel in ipairs(rows[y]) do
         if colour then
            local lower = rows[y + 1] and ";" .. text.colour(48, unpack(rows[y + 1][x])) or ""
            glyphs[x] = text.styled(text.colour(38, unpack(pixel)) .. lower, "▀")
         else
            local level = 1 + floor((0.3 * pixel[1] + 0.59 * pixel[2] + 0.11 * pixel[3]) / 256 * #RAMP)
            glyphs[x] = RAMP:sub(level, level)
         end
      end
      lines[#lines + 1] = table.concat(glyphs)
   end
   return lines, small:size(3)
end

---@param width integer
---@param _ integer
---@param colour boolean
---@return string[]
function Grid:text(width, _, colour)
   local side = self.columns and math.max(floor((width + 1) / self.columns) - 1, 1) or MOST_CHARACTERS
   local tiles, cell = {}, self.columns and 1 or math.min(text.widest(self.labels), 12)
   for i, image in ipairs(self.images) do
      tiles[i] = { as_text(image, math.min(side, width), colour) }
      cell = math.max(cell, tiles[i][2])
   end
   local lines, columns = {}, math.min(self.columns or math.huge, floor((width + 1) / (cell + 1)))
   for first = 1, #tiles, columns do
      local last, height, labels = math.min(first + columns - 1, #tiles), 0, {}
      for i = first, last do
         height, labels[#labels + 1] = math.max(height, #tiles[i][1]), text.fit(self.labels[i] or "", cell, 0)
      end
      lines[#lines + 1] = first > 1 and "" or nil
      for y = 1, height do
         local parts = {}
         for i = first, last do
            local line = tiles[i][1][y]
            parts[#parts + 1] = line and line .. (" "):rep(cell - tiles[i][2]) or (" "):rep(cell)
         end
         lines[#lines + 1] = table.concat(parts, " ")
      end
      lines[#lines + 1] = self.labels[1] and table.concat(labels, " ")
   end
   lines[#lines + 1] = self.note and text.cut("(" .. self.note .. ")", width)
   return lines
end

---@param image grain.Tensor
---@return string
local function data_url(image)
   return "data:image/png;base64," .. escapes.base64(codecs.encode(image, 0))
end

---@param svg grain.Svg
---@param width number
---@return number, number
function Grid:svg(svg, width)
   local count, gap, aspect = #self.images, 8, 0
   local columns = math.min(self.columns or math.max(math.ceil(math.sqrt(count)), 6), math.max(count, 1))
   for _, image in ipairs(self.images) do
      aspect = math.max(aspect, math.min(image:size(2) / image:size(3), 2))
   end
   local cell = math.max(math.min(floor((width - gap) / columns) - gap, 256), 16)
   local tall = math.ceil(cell * aspect)
   local pitch = tall + gap + (self.labels[1] and 18 or 0)
   for i, image in ipairs(self.images) do
      local x, y = gap + (i - 1) % columns * (cell + gap), gap + floor((i - 1) / columns) * pitch
      svg:add("image", {
         x = x,
         y = y,
         width = cell,
         height = tall,
         -- The older name, and then the newer, for enlarging without blur.
         image_rendering = "optimizeSpeed",
         style = "image-rendering:pixelated",
         ["xlink:href"] = data_url(shrunk(image, cell, 1)),
      })
      svg:text(
         x + cell / 2,
         y + tall + 11,
         self.labels[i] and text.cut(self.labels[i], (cell + gap) / Svg.CHARACTER)
      )
   end
   width = gap + columns * (cell + gap)
   local height = gap + math.ceil(count / columns) * pitch + (self.note and 20 or 0)
   svg:text(width / 2, height - 12, self.note, { fill = Svg.FAINT_INK, font_style = "italic" })
   return width, height
end

--- The first images, each channels × height × width, and the count of them all.
---@param who string
---@param source any
---@return grain.Tensor[], integer
local function take(who, source)
   if handles.is_tensor(source) and (source.ndim < 3 or (source.ndim == 3 and source:size(1) == 3)) then
      source = { source }
   elseif not (handles.is_tensor(source) or check.is_list_of(source, handles.is_tensor)) then
      errors.raise("%s: 'images' must be a tensor or a list of tensors, not %s", who, errors.describe(source))
   end
   local images, count = {}, handles.is_tensor(source) and source:size(1) or #source
   for i = 1, math.min(count, MOST_IMAGES) do
      local image = source[i]:detach():to("cpu")
      image = image.ndim == 2 and image:unsqueeze(1) or image
      if image.ndim ~= 3 or image:size(1) > 4 or image:numel() == 0 then
         local shape = tables.shape_text(source[i].shape)
         errors.raise("%s: an image is channels x height x width with 1 to 4 channels, not %s", who, shape)
      end
      images[i] = image:narrow(1, 1, image:size(1) < 3 and 1 or 3)
   end
   return images, count
end

--- The values that are black and white: those usual for the dtype, if they hold all the finite ones.
---@param images grain.Tensor[]
---@return number, number
local function range_of(images)
   local low, high = math.huge, -math.huge
   for _, image in ipairs(images) do
      local values = image:to("float64")
      local hidden = values:isfinite():eq(0)
      low = math.min(low, ops.where(hidden, math.huge, values):min():item())
      high = math.max(high, ops.where(hidden, -math.huge, values):max():item())
   end
   local white = images[1] and images[1].dtype == "uint8" and 255 or 1
   if low >= 0 and high <= white then
      return 0, white
   end
   return low == high and math.min(low, 0) or low, low == high and math.max(high, 0) or high
end

---@param who string
---@param source any
---@param given { labels?: any, names?: table, columns?: integer, range?: number[], title?: string }
---@return grain.Panel
return function(who, source, given)
   local images, count = take(who, source)
   local low, high = unpack(given.range or { range_of(images) })
   local labels = given.labels and series.labels(who, given.labels, count)
   local self = { images = {}, labels = {}, columns = given.columns, title = given.title }
   for i, image in ipairs(images) do
      local shares = (image:to("float64") / 2 - low / 2) / (high / 2 - low / 2)
      self.images[i] = shrunk(ops.where(shares:isnan(), 0, shares):clamp(0, 1) * 255, MOST_PIXELS, 1):keep()
      self.labels[i] = labels and series.name_of(labels[i], given.names)
   end
   self.note = count == 0 and "no images"
      or count > #images and ("the first %d of %d"):format(#images, count)
      or nil
   return setmetatable(self, Grid)
end
