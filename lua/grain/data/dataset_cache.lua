-- Finding the files of a published data set: in the user's folder, the system's, or a cache of downloads.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local http = require "grain.data.http"
local paths = require "grain.core.paths"
local printing = require "grain.core.printing"

local dataset_cache = {}

---@class grain.Publication
---@field who string the function that reads it
---@field cache string its folder in the cache
---@field url string of the publisher's folder
---@field digest "sha256"|"sha256 unzipped"
---@field installed? string where a system package puts it

---@class grain.PublishedFile
---@field name string
---@field unpacked string the name of what unpacking it gives, which serves as well
---@field checksum string

---@class grain.PublishedOptions
---@field folder? string
---@field download? boolean
---@field mirror? string

local OPTIONS = { folder = check.path(), download = check.boolean(), mirror = check.path() }

--- Checks the options, for which a folder alone may stand.
---@param who string
---@param options any
---@param more? table<string, grain.Rule>
---@return table
function dataset_cache.options(who, options, more)
   options = type(options) == "string" and { folder = options } or options
   return (check.options(who, options, check.merge(OPTIONS, more)))
end

---@param folder string
---@param file grain.PublishedFile
---@return string?
local function find(folder, file)
   for _, name in ipairs({ file.name, file.unpacked }) do
      if paths.exists(folder .. "/" .. name) then
         return folder .. "/" .. name
      end
   end
end

--- The path of one of a data set's files, which is downloaded if it is missing and that is allowed.
---@param set grain.Publication
---@param file grain.PublishedFile
---@param given grain.PublishedOptions
---@return string
function dataset_cache.locate(set, file, given)
   local folder = given.folder or paths.cache() .. "/" .. set.cache
   local anywhere = not (given.folder or given.download or given.mirror)
   local path = anywhere and set.installed and find(set.installed, file) or find(folder, file)
   if path then
      return path
   elseif given.download == false or (given.folder and not given.download and not given.mirror) then
      errors.raise("%s: %s has no %s; pass download = true to fetch it", set.who, folder, file.name)
   end
   local url = (given.mirror or set.url):gsub("/$", "") .. "/" .. file.name
   path = folder .. "/" .. file.name
   printing.warn("grain: downloading %s", url)
   http.download({
      url = url,
      path = path,
      checksum = file.checksum,
      digest = set.digest,
      quiet = not printing.is_verbose,
   })
   return path
end

return dataset_cache
