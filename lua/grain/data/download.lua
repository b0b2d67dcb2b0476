-- Downloading any file, once.

local check = require "grain.core.check"
local downloads = require "grain.ffi.downloads"
local errors = require "grain.core.errors"
local http = require "grain.data.http"
local paths = require "grain.core.paths"
local printing = require "grain.core.printing"
local stored_tensors = require "grain.ffi.stored_tensors"

---@param what string
---@param pattern string
---@return grain.Rule
local function matching(what, pattern)
   return check.rule(what, function(value)
      return type(value) == "string" and value:lower():find(pattern) ~= nil
   end)()
end

local URL = matching("an address that starts with http:// or https://", "^https?://[^%c /][^%c ]*$")

local OPTIONS = {
   path = check.path(),
   sha256 = matching("64 hexadecimal digits", "^" .. ("%x"):rep(64) .. "$"),
   token = check.string(),
   refresh = check.boolean(false),
   progress = check.boolean(),
}

--- Two primes below 2^44, so that the hashes of an address are exact.
local MODULI = { 17592186044399, 17592186044299 }

--- In the cache, each address has a folder, where the file keeps its name.
---@param url string
---@return string
local function cached_path(url)
   local folder = ""
   for _, modulus in ipairs(MODULI) do
      local hash = 0
      for i = 1, #url do
         hash = (hash * 257 + url:byte(i)) % modulus
      end
      folder = folder .. ("%011x"):format(hash)
   end
   local name = url:match("^[^?#]*"):sub(-100):match("[%w_][%w_.-]*$") or "file"
   return ("%s/downloads/%s/%s"):format(paths.cache(), folder, name)
end

--- Downloads a file to the option `path`, or else to grain's cache, and returns its path. A file that is
--- there already is kept, unless `refresh` is true or it does not have the checksum `sha256`. `token` is a
--- bearer token. A failed request is tried again, from where it stopped.
---@param url string
---@param options? { path?: string, sha256?: string, token?: string, refresh?: boolean, progress?: boolean }
---@return string
local function download(url, options)
   check.argument("download", "url", url, URL)
   local given = check.options("download", options, OPTIONS)
   if given.progress == nil then
      given.progress = printing.is_verbose
   end
   if given.token and not given.token:find("^[!-~]+$") then
      errors.raise("download: 'token' is empty, or has a space or a control character in it")
   end
   local path, checksum = given.path or cached_path(url), given.sha256 and given.sha256:lower()
   if path:find("/$") or stored_tensors.exists(path .. "/.") then
      errors.raise("download: 'path' must name a file, but %s is a folder", path)
   end
   local is_there = stored_tensors.exists(path)
   if is_there and not given.refresh and (not checksum or downloads.checksum(path) == checksum) then
      return path
   elseif given.progress then
      printing.note("grain: downloading %s", url)
   end
   local quiet = not given.progress
   http.download({
      url = url,
      path = path,
      checksum = checksum,
      token = given.token,
      replaces = is_there,
      quiet = quiet,
   })
   return path
end

return { download = download }
