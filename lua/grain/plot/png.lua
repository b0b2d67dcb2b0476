-- Drawing an SVG document as a PNG, with librsvg's `rsvg-convert`.
--
-- That library ends its process when it runs out of memory, so it gets a process of its own. The document
-- reaches it in a file, and no part of it is in the command.

local bytes = require "grain.ffi.bytes"
local errors = require "grain.core.errors"

local SIGNATURE, LAST_CHUNK = "\137PNG\r\n\26\n", "IEND\174B`\130"

---@param who string
---@param path string
---@param document string
---@param scale number
---@return string
local function convert(who, path, document, scale)
   bytes.write(who, path, document)
   local command = ("rsvg-convert --zoom %d.%03d <'%s' 2>&1"):format(scale, scale % 1 * 1000, path)
   local pipe = assert(io.popen(command))
   local output = pipe:read("*a") or ""
   pipe:close()
   return output
end

---@param who string
---@param document string
---@param scale number pixels for each of the document's
---@return string
return function(who, document, scale)
   local path = os.tmpname()
   local ok, output = pcall(convert, who, path, document, scale)
   os.remove(path)
   errors.propagate(ok, output)
   local first = output:find(SIGNATURE, 1, true) -- a warning about fonts may come before it
   if not first or output:sub(-#LAST_CHUNK) ~= LAST_CHUNK then
      errors.raise(
         "%s: a PNG needs the program rsvg-convert (Debian's librsvg2-bin), which said: %s",
         who,
         output:sub(1, (first or 300) - 1):match("^%s*(.-)%s*$")
      )
   end
   return output:sub(first --[[@as integer]])
end
