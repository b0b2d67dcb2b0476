-- Listing the images in a folder that has one folder for each class.

local check = require "grain.check"
local data_sets = require "grain.ffi.data_sets"
local errors = require "grain.errors"
local extension_of = require("grain.paths").extension
local pixels = require "grain.data.pixels"
local printing = require "grain.printing"

local OTHER_FORMATS = {}
for extension in ("avif bmp gif heic heif jp2 jxl pgm ppm tif tiff webp"):gmatch("%S+") do
   OTHER_FORMATS[extension] = true
end

--- The paths of each class's images, and the paths of images that cannot be used.
---@param root string
---@return table<string, string[]> by_class, string[] left_out
local function gather(root)
   local by_class, left_out = {}, {}
   for path, is_folder in data_sets.walk("image_folder", root) do
      local class, rest = path:sub(#root + 1):match("^/*([^/]+)(.*)")
      local extension = extension_of(path)
      if not class and not is_folder then
         errors.raise("image_folder: %s is not a folder", root)
      elseif is_folder and rest == "" then
         by_class[class] = {}
      elseif not is_folder and (pixels.FORMAT_OF_EXTENSION[extension] or OTHER_FORMATS[extension]) then
         table.insert(pixels.FORMAT_OF_EXTENSION[extension] and by_class[class] or left_out, path)
      end
   end
   return by_class, left_out
end

---@param root string
---@param classes? string[] in the order of their labels; by default the folders' names, sorted
---@return string[] classes, string[] paths, integer[] labels
return function(root, classes)
   local by_class, left_out = gather(root)
   local folders, paths, labels, label_of = check.names(by_class), {}, {}, {}
   for i, class in ipairs(classes or folders) do
      if label_of[class] then
         errors.raise("image_folder: 'classes' has %q twice", class)
      end
      label_of[class] = i - 1
   end
   for _, class in ipairs(folders) do
      if not label_of[class] then
         errors.raise("image_folder: %s has the folder %q, which is not in 'classes'", root, class)
      elseif not classes and #by_class[class] == 0 then
         errors.raise("image_folder: the folder %q in %s has no PNG or JPEG file", class, root)
      end
      table.sort(by_class[class])
      for _, path in ipairs(by_class[class]) do
         paths[#paths + 1], labels[#labels + 1] = path, label_of[class]
      end
   end
   if #paths == 0 then
      errors.raise("image_folder: %s needs a folder of PNG or JPEG files for each class", root)
   elseif #left_out > 0 then
      local message =
         "grain: image_folder: leaving out %d not in a class's folder or not PNG or JPEG, such as %s"
      printing.note(message, #left_out, left_out[1])
   end
   return check.merge(classes or folders), paths, labels
end
