-- The runtime's functions for images, on Lua values. Callers have checked the types.

local C = require "grain.ffi.library"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"
local memory_files = require "grain.ffi.memory_files"

local state, check = handles.state, handles.check

local images = {}

--- A resize and then a crop of the centre. A `size` of one number is that of the shorter side.
---@class grain.Framing
---@field size? integer|integer[]
---@field crop? integer[]
---@field interpolation? string

---@param framing grain.Framing
---@return any
local function framing_for_c(framing)
   local size = type(framing.size) == "table" and framing.size or { framing.size or 0, 0 }
   return ffi.new("grb_resize_crop", { size, framing.crop or { 0, 0 }, framing.interpolation == "bicubic" })
end

--- Gives uint8, or floats for more bits.
---@param who string
---@param path string
---@param channels integer 0 for the file's own, and -1 for its one channel as stored
---@param upright boolean
---@param page integer 0 for the only one
---@return grain.Tensor
function images.read(who, path, channels, upright, page)
   handles.safe_point()
   check(C.grb_read_image(state, path, channels, upright, page), who)
   return handles.result(0)
end

---@param path string
---@return integer[] shape, string dtype
function images.describe(path)
   ---@type any
   local sizes = ffi.new("double[4]")
   check(C.grb_describe_image(path, sizes), "read_image")
   return { sizes[0], sizes[1], sizes[2] }, sizes[3] == 8 and "uint8" or "float" .. sizes[3]
end

--- Whether a file that starts so is in a format that grain reads.
---@param head string
---@return boolean
function images.recognises(head)
   return C.grb_is_readable_image(head, #head)
end

--- The format of a file's content, if that is an image, and whether grain reads it.
---@param path string
---@return string? name, boolean readable
function images.format(path)
   ---@type any
   local readable = ffi.new("bool[1]")
   local name = C.grb_image_format(path, readable)
   return name ~= nil and ffi.string(name) or nil, readable[0]
end

---@param image grain.Tensor
---@param path string
---@param quality integer 0 for PNG
function images.write(image, path, quality)
   check(C.grb_write_image(state, handles.id(image), path, quality, true), "write_image")
end

---@param image grain.Tensor
---@param quality integer 0 for PNG
---@return string
function images.encode(image, quality)
   return memory_files.with("encode_image", "", function(path)
      check(C.grb_write_image(state, handles.id(image), path, quality, false), "encode_image")
      local file = assert(io.open(path, "rb"))
      local content = file:read("*a")
      file:close()
      return content
   end)
end
jit.off(images.encode, true) -- a JIT trace would keep its closure alive, and the image

---@param who string
---@param image grain.Tensor
---@param framing grain.Framing
---@return grain.Tensor
function images.frame(who, image, framing)
   handles.safe_point()
   check(C.grb_resize_image(state, handles.id(image), framing_for_c(framing)), who)
   return handles.result(0)
end

--- Starts to decode files on other threads. The batch goes to `finish` or `abandon`, once.
---@param paths string[]
---@param channels integer
---@param framing grain.Framing
---@param workers integer
---@return any batch
function images.start(paths, channels, framing, workers)
   local array = ffi.new("const char *[?]", #paths, paths)
   local batch =
      C.grb_start_images(array, #paths, channels, framing_for_c(framing), math.min(workers, #paths))
   check(batch == nil and -1 or 0, "image_folder")
   return ffi.gc(batch, C.grb_free_images)
end

---@param batch any
function images.abandon(batch)
   C.grb_free_images(ffi.gc(batch, nil --[[@as any]]))
end

---@param batch any
---@return grain.Tensor[]
function images.finish(batch)
   handles.safe_point()
   local count = C.grb_finish_images(state, batch)
   images.abandon(batch)
   return handles.results(check(count, "image_folder"))
end

return images
