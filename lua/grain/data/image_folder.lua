-- A data set of image files, decoded and resized a batch ahead on other threads.
--
-- The worker threads do only deterministic work. Random transforms run when the batch is taken, so a
-- checkpoint's random state is right however far ahead the workers were.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local images = require "grain.ffi.images"
local list_images = require "grain.data.image_listing"
local native = require "grain.ffi.native"
local ops = require "grain.tensor.ops"
local pixels = require "grain.data.pixels"
local private_state = require "grain.core.private_state"
local tables = require "grain.tensor.tables"

local OPTIONS = {
   resize = pixels.SIZE,
   crop = pixels.SIZE,
   interpolation = pixels.INTERPOLATION,
   mode = check.one_of(check.names(pixels.CHANNELS), "rgb"),
   transform = check.callable(),
   workers = check.whole(),
   classes = check.list("a list of names", check.string().test)(),
}

---@class grain.ImageFolderState
---@field options table
---@field paths string[]
---@field labels integer[]
---@field early? { key: string, batch: any } the batch that `ahead` started

---@type table<grain.ImageFolder, grain.ImageFolderState>
local states = private_state.table()

local FOLDER = check.instance("an image folder", states)

---@class grain.ImageFolder
---@field classes string[] the name of label `n` is `classes[n + 1]`
local ImageFolder = {}
local meta = { __name = "image folder", __index = ImageFolder }

function meta.__tostring(self)
   return ("image_folder(%d images, %d classes)"):format(self:size(), #self.classes)
end

---@param who string
---@param self any
---@param positions any
---@return grain.ImageFolderState state, string[] paths, integer[] labels
local function select_samples(who, self, positions)
   local state, paths, labels = states[check.argument(who, "self", self, FOLDER)], {}, {}
   for i = 1, math.max(#check.argument(who, "positions", positions, check.table()), 1) do
      local position = check.position(who, positions[i], #state.paths)
      paths[i], labels[i] = state.paths[position], state.labels[position]
   end
   return state, paths, labels
end

---@param options table
---@param paths string[]
---@param busy integer how many of the workers the calling thread stands for
---@return any batch
local function start(options, paths, busy)
   local framing = {
      size = options.resize,
      crop = pixels.height_and_width(options.crop),
      interpolation = options.interpolation,
   }
   local workers = math.max((options.workers or native.threads()) - busy, 0)
   return (images.start(paths, pixels.CHANNELS[options.mode], framing, workers))
end

---@param state grain.ImageFolderState
---@param paths string[]
---@return grain.Tensor[]
local function decode(state, paths)
   local early, transform = state.early, state.options.transform
   local batch = early and early.key == table.concat(paths, "\0") and early.batch
   state.early = not batch and early or nil
   local decoded = images.finish(batch or start(state.options, paths, 1))
   for i, image in ipairs(transform and decoded or {}) do
      decoded[i] = check.argument("image_folder", "the result of transform", transform(image), check.tensor())
   end
   return decoded
end

--- The number of images.
---@return integer
function ImageFolder:size()
   return #states[check.argument("size", "self", self, FOLDER)].paths
end

--- The path and the label of image `i`, from 1, without reading it.
---@param i integer
---@return string path, integer label
function ImageFolder:file(i)
   local _, paths, labels = select_samples("file", self, { i })
   return paths[1], labels[1]
end

--- Image `i`, from 1, and its label.
---@param i integer
---@return grain.Tensor image, integer label
function ImageFolder:get(i)
   local state, paths, labels = select_samples("get", self, { i })
   return pixels.as_floats(decode(state, paths)[1]), labels[1]
end

--- The images at a list of positions, stacked, and their labels as int64.
---@param positions integer[]
---@return grain.Tensor images, grain.Tensor labels
function ImageFolder:batch(positions)
   local state, paths, labels = select_samples("batch", self, positions)
   local decoded = decode(state, paths)
   local first, is_mixed = tables.shape_text(decoded[1].shape), false
   for i, image in ipairs(decoded) do
      is_mixed = is_mixed or image.dtype ~= decoded[1].dtype
      if tables.shape_text(image.shape) ~= first then
         errors.raise(
            "image_folder: a batch needs one shape, but %s gives %s and %s gives %s; set 'resize' and 'crop'",
            paths[1],
            first,
            paths[i],
            tables.shape_text(image.shape)
         )
      end
   end
   for i, image in ipairs(is_mixed and decoded or {}) do
      decoded[i] = pixels.as_floats(image)
   end
   return pixels.as_floats(ops.stack(decoded, 1)), tables.to_tensor(labels, "int64")
end

--- Starts to decode the images at a list of positions in the background. A loader calls this.
---@param positions integer[]
function ImageFolder:ahead(positions)
   local state, paths = select_samples("ahead", self, positions)
   local unwanted = state.early
   state.early = { key = table.concat(paths, "\0"), batch = start(state.options, paths, 0) }
   if unwanted then
      images.abandon(unwanted.batch)
   end
end

--- A data set of the image files in a folder that has one folder for each class. It serves float32
--- from 0 to 1, and labels in the order of `classes`, by default the folders' sorted names.
--- `workers` threads read each image in `mode` ("rgb"), `resize` it with `interpolation`, and `crop` its
--- centre. `transform` then gets each as uint8, or as float32 if it has more than 8 bits; if it returns
--- uint8, that is scaled to 0..1.
---@param folder string
---@param options? table resize, crop, interpolation, mode, transform, workers, classes
---@return grain.ImageFolder
local function image_folder(folder, options)
   check.argument("image_folder", "folder", folder, check.path())
   local given = check.options("image_folder", options, OPTIONS)
   local classes, paths, labels = list_images(folder, given.classes)
   return private_state.attach(
      states,
      setmetatable({ classes = classes }, meta),
      { options = given, paths = paths, labels = labels }
   )
end

return { image_folder = image_folder }
