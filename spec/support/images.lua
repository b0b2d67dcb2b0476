-- The image files and Pillow's results that spec/data/images.py and image_formats.py stored.

local system = require "spec.support.system"

local read = require("grain.files.safetensors").read

local images = {
   references = require("grain.core.check").merge(
      read("spec/data/images.safetensors"),
      read("spec/data/image_formats.safetensors")
   ),
}

--- The bytes of one of the files.
function images.content(name)
   return string.char(unpack(images.references["file/" .. name]:totable()))
end

local folder

--- Writes some bytes, by default those of the stored file, and returns the path.
function images.file(name, content)
   folder = folder or system.folder()
   return system.write(folder .. "/" .. name, content or images.content(name))
end

--- Calls `visit` with each reference whose name matches, and the pattern's captures. Returns how many.
function images.each(pattern, visit)
   local count = 0
   for _, name in ipairs(require("grain.core.check").names(images.references)) do
      if name:find(pattern) then
         count = count + 1
         visit(images.references[name], name:match(pattern))
      end
   end
   return count
end

return images
