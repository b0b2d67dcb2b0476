-- Finding a model's files: in a folder, or in the Hugging Face cache, which downloads fill.
--
-- The cache is laid out as Python's clients lay it out, so that they share it:
--
--    models--OWNER--NAME/blobs/CHECKSUM           the content
--                        snapshots/COMMIT/FILE    a link to it
--                        refs/REVISION            the commit that a branch or a tag last named

local bytes = require "grain.ffi.bytes"
local check = require "grain.core.check"
local download = require "grain.data.download"
local downloads = require "grain.ffi.downloads"
local errors = require "grain.core.errors"
local json = require "grain.ffi.json"
local paths = require "grain.core.paths"
local printing = require "grain.core.printing"

local ENDPOINT, LONGEST_NAME, MOST_PATIENCE = "https://huggingface.co", 200, 3600
local YES = { ["1"] = true, on = true, yes = true, ["true"] = true }

local hub = {}

-- Names and settings ---------------------------------------------------------------------------

--- Whether the text is up to `most` plain words with slashes between, and so safe in a path or a URL.
---@param text any
---@param most number
---@return boolean
local function is_plain_path(text, most)
   if type(text) ~= "string" or text:find("..", 1, true) then
      return false
   end
   local rest, count = (text .. "/"):gsub("[%w_][%w_.-]*/", "")
   return rest == "" and count <= most
end

---@param text string?
---@param length integer
---@return boolean
local function is_hash(text, length)
   return text ~= nil and #text == length and not text:find("[^0-9a-f]")
end

local OPTIONS = {
   revision = check.rule("a branch, a tag or a commit", function(value)
      return is_plain_path(value, math.huge)
   end)("main"),
   refresh = check.boolean(false),
   progress = check.boolean(true),
}

---@return string
local function cache_folder()
   local user = paths.setting("HOME") or "."
   local home = paths.setting("HF_HOME") or paths.caches() .. "/huggingface"
   local folder = paths.setting("HF_HUB_CACHE") or home .. "/hub"
   return folder:sub(1, 2) == "~/" and user .. folder:sub(2) or folder
end

---@param path string
---@return string? content, string? problem
local function content_of(path)
   local file, problem = io.open(path, "rb")
   if not file then
      return nil, problem
   end
   local content, reason = file:read("*a")
   file:close()
   return content, reason and path .. ": " .. reason
end

-- Sources --------------------------------------------------------------------------------------

--- Where one model's files are. It is a folder of the user's, unless it has a `cache`.
---@class grain.Source
---@field who string
---@field name string
---@field options table
---@field cache? string this model's part of it
---@field commit? string once known, so that all the files are of one version
local Source = {}
Source.__index = Source

--- How a message about one of the files begins.
---@param file string
---@return string
function Source:title(file)
   return ("%s: %s: %s"):format(self.who, self.name, file)
end

---@param format string
---@param ... any
function Source:fail(format, ...)
   errors.raise("%s: %s: %s", self.who, self.name, format:format(...))
end

---@param file string
---@return grain.HttpRequest
function Source:request(file)
   local token = paths.setting("HF_TOKEN") and paths.setting("HF_TOKEN"):match("^%s*(.-)%s*$")
   if token and token:find("[%c ]") then
      self:fail("HF_TOKEN has a space or a control character in it")
   end
   local endpoint = (paths.setting("HF_ENDPOINT") or ENDPOINT):gsub("/+$", "")
   local revision = self.commit or self.options.revision:gsub("/", "%%2F")
   local patience = tonumber(paths.setting("HF_HUB_DOWNLOAD_TIMEOUT") or "")
   return {
      url = ("%s/%s/resolve/%s/%s"):format(endpoint, self.name, revision, file),
      token = token ~= "" and token or nil,
      patience = patience and patience >= 1 and math.floor(math.min(patience, MOST_PATIENCE)) or nil,
   }
end

--- Asks the hub for a file's checksum, and learns the commit. Gives nil if there is no such file.
---@param file string
---@return string?
function Source:checksum_of(file)
   local request = self:request(file)
   local response = downloads.request(request)
   local headers = response.headers:lower()
   -- A large file is a redirect to a store, whose own ETag, and answer to this question, mean nothing.
   local linked = headers:match('\nx%-linked%-etag: *"?(%x+)"?\r?\n')
   local checksum = linked or headers:match('.*\netag: *w?/?"?(%x+)"?\r?\n')
   self.commit = self.commit or headers:match("\nx%-repo%-commit: *(%x+)\r?\n")
   if response.problem and not linked then
      if response.status == 404 then
         return nil
      elseif response.status == 401 or response.status == 403 then
         local advice = request.token and "HF_TOKEN gives no access to it" or "it needs an HF_TOKEN"
         self:fail("the hub has no such model, or %s (status %d)", advice, response.status)
      end
      self:fail("could not reach %s: %s", request.url, response.problem)
   elseif not (is_hash(self.commit, 40) and (is_hash(checksum, 40) or is_hash(checksum, 64))) then
      self:fail("the answer from %s lacks the commit and the checksum that a hub gives", request.url)
   end
   return checksum
end

--- Where a file is, or would be.
---@param file string
---@return string
function Source:place_of(file)
   return self.cache and ("%s/snapshots/%s/%s"):format(self.cache, self.commit, file)
      or self.name .. "/" .. file
end

--- Brings a file into the cache, and returns whether the hub has it.
---@param file string
---@return boolean
function Source:fetch(file)
   local checksum = self:checksum_of(file)
   if not checksum then
      return false
   end
   local request, blob = self:request(file), self.cache .. "/blobs/" .. checksum
   if not (paths.exists(blob) or paths.exists(self:place_of(file))) then
      request.path, request.checksum, request.digest = blob, checksum, #checksum == 40 and "git" or "sha256"
      if self.options.progress then
         printing.note("grain: downloading %s/%s", self.name, file)
      end
      download(request, not self.options.progress)
   end
   downloads.link(self.who, self:place_of(file), "../../blobs/" .. checksum, blob)
   return true
end

--- The path and the name of the first of these files that is at hand, or else that the hub has.
---@param ... string
---@return string path, string file
function Source:find(...)
   for _, file in ipairs({ ... }) do
      if (self.commit or not self.cache) and paths.exists(self:place_of(file)) then
         return self:place_of(file), file
      end
   end
   local wanted = table.concat({ ... }, " or ")
   if not self.cache then
      self:fail("this folder has no %s", wanted)
   elseif YES[(paths.setting("HF_HUB_OFFLINE") or ""):lower()] then
      self:fail("HF_HUB_OFFLINE is set, and %s has no %s", self.cache, wanted)
   end
   for _, file in ipairs({ ... }) do
      if self:fetch(file) then
         return self:place_of(file), file
      end
   end
   ---@diagnostic disable-next-line: missing-return
   self:fail("the hub has no %s for that name, at revision %s", wanted, self.options.revision)
end

---@param file string
---@return string
function Source:text(file)
   return (bytes.read_text(self.who, (self:find(file))))
end

---@param file string
---@return table
function Source:json(file)
   local who = self:title(file)
   return (check.argument(who, "content", json.parse(who, self:text(file)), check.table()))
end

--- Returns what `reader` makes of the files of a folder, or of a model on the hub.
---@generic T
---@param who string
---@param name string
---@param options? table
---@param reader fun(source: grain.Source): T
---@return T
function hub.read(who, name, options, reader)
   check.argument(who, "name", name, check.path())
   local source =
      setmetatable({ who = who, name = name, options = check.options(who, options, OPTIONS) }, Source)
   if paths.exists(name .. "/.") then
      return (reader(source))
   elseif #name > LONGEST_NAME or name:find("--", 1, true) or not is_plain_path(name, 2) then
      errors.raise('%s: %s is neither a folder nor a name such as "owner/model"', who, errors.describe(name))
   end
   source.cache = ("%s/models--%s"):format(cache_folder(), (name:gsub("/", "--")))
   local revision = source.options.revision
   local ref = source.cache .. "/refs/" .. revision
   local known = is_hash(revision, 40) and revision or content_of(ref)
   source.commit = is_hash(known, 40) and (known == revision or not source.options.refresh) and known or nil
   local result = reader(source)
   if source.commit ~= known then -- only now, so that a failed refresh leaves the old version in use
      bytes.write(who, ref, source.commit, true)
   end
   return result
end

return hub
