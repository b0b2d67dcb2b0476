-- Listing the images in a folder that has one folder for each class.

local check = require "grain.core.check"
local data_sets = require "grain.ffi.data_sets"
local errors = require "grain.core.errors"
local extension_of = require("grain.core.paths").extension
local images = require "grain.ffi.images"
local pixels = require "grain.data.pixels"
local printing = require "grain.core.printing"

local OTHER_EXTENSIONS = "avif dcm exr heic heif j2k jp2 jxl pbm pgm pnm ppm psd qoi svg tga "
   .. "arw cr2 cr3 dng nef orf raf rw2"

local OTHER_FORMATS = {}
for extension in OTHER_EXTENSIONS:gmatch("%S+") do
   OTHER_FORMATS[extension] = true
end

--- Whether a file is an image, by its extension or else by its content, and whether grain reads that format.
--- A camera's raw file looks like TIFF, but holds only a preview in that form.
---@param path string
---@return boolean is_image, boolean readable
local function classify(path)
   local extension = extension_of(path)
   if pixels.FORMAT_OF_EXTENSION[extension] then
      return true, true
   end
   local format, readable = images.format(path)
   local is_other = OTHER_FORMATS[extension] == true
   return format ~= nil or is_other, readable and not (is_other and format == "TIFF")
end

--- The paths of each class's images, and those of the images outside any class.
---@param root string
---@return table<string, string[]> by_class, string[] left_out
local function gather(root)
   local by_class, left_out = {}, {}
   for path, is_folder in data_sets.walk("image_folder", root) do
      local class, rest = path:sub(#root + 1):match("^/*([^/]+)(.*)")
      if not class and not is_folder then
         errors.raise("image_folder: %s is not a folder", root)
      elseif is_folder and rest == "" then
         by_class[class] = {}
      elseif not is_folder then
         local is_image, readable = classify(path)
         if is_image and not readable and by_class[class] then
            errors.raise(
               "image_folder: %s is not PNG, JPEG, WebP, GIF, BMP or TIFF; convert it, or move it",
               path
            )
         elseif is_image then
            table.insert(by_class[class] or left_out, path)
         end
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
         errors.raise("image_folder: the folder %q in %s has no image", class, root)
      end
      table.sort(by_class[class])
      for _, path in ipairs(by_class[class]) do
         paths[#paths + 1], labels[#labels + 1] = path, label_of[class]
      end
   end
   if #paths == 0 then
      errors.raise("image_folder: %s needs a folder of images for each class", root)
   elseif #left_out > 0 then
      local message = "grain: image_folder: leaving out %d not in a class's folder, such as %s"
      printing.warn(message, #left_out, left_out[1])
   end
   return check.merge(classes or folders), paths, labels
end
