-- Finding a model's files: in a folder, or in the Hugging Face cache, which downloads fill.
--
-- The cache is laid out as Python's clients lay it out, so that they share it:
--
--    models--OWNER--NAME/blobs/CHECKSUM           the content
--                        snapshots/COMMIT/FILE    a link to it
--                        refs/REVISION            the commit that a branch or a tag last named
--                        .no_exist/COMMIT/FILE    an empty file, if the hub has none of that name

local bytes = require "grain.ffi.bytes"
local check = require "grain.core.check"
local downloads = require "grain.ffi.downloads"
local entries = require "grain.core.entries"
local environment = require "grain.models.hub_environment"
local errors = require "grain.core.errors"
local http = require "grain.data.http"
local json = require "grain.text.json"
local memory_files = require "grain.ffi.memory_files"
local printing = require "grain.core.printing"
local stored_tensors = require "grain.ffi.stored_tensors"

local ENDPOINT, LONGEST_NAME = "https://huggingface.co", 200
local MOST_TEXT_BYTES = 2 ^ 27

local exists = stored_tensors.exists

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

hub.OPTIONS = {
   revision = check.rule("a branch, a tag or a commit", function(value)
      return is_plain_path(value, math.huge)
   end)("main"),
   refresh = check.boolean(false),
   progress = check.boolean(),
}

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

--- Where one model's files are. It is a folder of the user's, unless it has a `cache` or `contents`.
---@class grain.Source
---@field who string
---@field name string
---@field options table
---@field contents? table<string, string> the files, by name
---@field opened? grain.MemoryFiles
---@field paths? table<string, string> of those contents that have been asked for
---@field cache? string this model's part of it
---@field commit? string once known, so that all the files are of one version
---@field was_cached? boolean whether the commit came from the cache, which may then be all there is
---@field is_offline? boolean
---@field absent table<string, true> the files that the hub has said it lacks
---@field is_hub? boolean whether the server has answered as a hub does
---@field cached_file? string one that was found in the cache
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

--- The access token, which is HF_TOKEN or else the one that `hf auth login` stored, and its name in messages.
---@return string? token, string name
function Source:token()
   local token, name = environment.setting("HF_TOKEN")
   if environment.is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN") then
      return nil, name
   elseif not token then
      local path = environment.path_in_home("HF_TOKEN_PATH", "token")
      token, name = content_of(path), "the token in " .. path
   end
   token = token and token:match("^%s*(.-)%s*$")
   if token and token:find("[%c ]") then
      self:fail("%s has a space or a control character in it", name)
   end
   return token ~= "" and token or nil, name
end

---@param file string
---@return grain.Download
function Source:request(file)
   local escaped = file:gsub("[^%w/._-]", function(character)
      return ("%%%02X"):format(character:byte())
   end)
   local endpoint = (environment.setting("HF_ENDPOINT") or ENDPOINT):gsub("/+$", "")
   local revision = self.commit or self.options.revision:gsub("/", "%%2F")
   return {
      url = ("%s/%s/resolve/%s/%s"):format(endpoint, self.name, revision, escaped),
      token = self:token(),
      quiet = not self.options.progress,
      patience = environment.seconds_in("HF_HUB_DOWNLOAD_TIMEOUT"),
   }
end

--- A large file is a redirect to a store, whose own ETag, and answer to this question, mean nothing.
---@param response grain.HttpResponse
---@return string?
local function linked_checksum(response)
   return response.headers:lower():match('\nx%-linked%-etag: *w?/?"?(%x+)"?\r?\n')
end

---@param response grain.HttpResponse
---@return string?
local function commit_in(response)
   return response.headers:lower():match("\nx%-repo%-commit: *(%x+)\r?\n")
end

--- The hub's own account of a failure: a code such as "EntryNotFound", or a message.
---@param response grain.HttpResponse
---@param part "code"|"message"
---@return string?
local function hub_error(response, part)
   local first, after = response.headers:lower():match("\nx%-error%-" .. part .. ": *()[^\r\n]+()")
   return first and response.headers:sub(first, after - 1)
end

--- Why a request failed, other than for a file that the model lacks.
---@param request grain.Download
---@param response grain.HttpResponse
---@return string
function Source:refusal(request, response)
   local code, message, status = hub_error(response, "code"), hub_error(response, "message"), response.status
   local is_withheld = environment.is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN")
   local advice = request.token and select(2, self:token()) .. " gives no access to it"
      or is_withheld and "HF_HUB_DISABLE_IMPLICIT_TOKEN withholds the token"
      or "it needs an HF_TOKEN"
   local detail = message and ("(status %d: %s)"):format(status, message) or ("(status %d)"):format(status)
   if code == "RevisionNotFound" then
      return ("the hub has no revision %s of it"):format(self.commit or self.options.revision)
   elseif code == "GatedRepo" then
      return ("the model is gated, and %s; ask for access on its page %s"):format(advice, detail)
   elseif code == "RepoNotFound" or not code and (status == 401 or status == 403) then
      return ("there is no such folder, and the hub has no such model, or %s %s"):format(advice, detail)
   end
   return ("could not reach %s: %s"):format(request.url, message and detail:sub(2, -2) or response.problem)
end

--- Whether a failure means that the model lacks the file, which the cache will then record for good. A mirror
--- may say no more than 404, but so does a server that is no hub. A file that the model has tells them apart.
---@param request grain.Download
---@param response grain.HttpResponse
---@return boolean
function Source:lacks_file(request, response)
   local code = hub_error(response, "code")
   if response.status ~= 404 or code then
      return code == "EntryNotFound"
   elseif self.is_hub or not self.cached_file then
      return true
   end
   local probe = check.merge(request, { url = self:request(self.cached_file).url })
   self.is_hub = commit_in(http.head(probe, probe.quiet, commit_in)) ~= nil
   return self.is_hub
end

--- Asks the hub for a file's checksum, and learns the commit. Gives nil if there is no such file. A cached
--- model goes without an optional file, rather than fail, if the hub does not tell.
---@param file string
---@param is_optional? boolean
---@return string?
function Source:checksum_of(file, is_optional)
   local request, may_go_without = self:request(file), is_optional and self.was_cached
   request.patience = environment.seconds_in("HF_HUB_ETAG_TIMEOUT") or request.patience
   local response = http.head(request, request.quiet, function(answer)
      return linked_checksum(answer) or may_go_without and answer.status == 0
   end)
   local headers, linked = response.headers:lower(), linked_checksum(response)
   local checksum = linked or headers:match('.*\netag: *w?/?"?(%x+)"?\r?\n')
   local commit = commit_in(response)
   self.commit = self.commit or is_hash(commit, 40) and commit or nil
   self.is_hub = self.is_hub or commit ~= nil
   if response.problem and not linked then
      if self:lacks_file(request, response) then
         self.absent[file] = true
         return nil
      elseif may_go_without then
         local warning = "grain: could not reach the hub (%s), so only the cached files of %s are used"
         printing.warn(warning, response.problem, self.name)
         self.is_offline = true
         return nil
      end
      self:fail("%s", self:refusal(request, response))
   elseif not (self.commit and (is_hash(checksum, 40) or is_hash(checksum, 64))) then
      self:fail("the answer from %s lacks the commit and the checksum that a hub gives", request.url)
   end
   return checksum
end

--- Where a file is, or would be.
---@param file string
---@param part? string of the cache, if not its snapshots
---@return string
function Source:place_of(file, part)
   return self.cache and ("%s/%s/%s/%s"):format(self.cache, part or "snapshots", self.commit, file)
      or self.name .. "/" .. file
end

--- Brings a file into the cache, and returns whether the hub has it.
---@param file string
---@param is_optional? boolean
---@return boolean
function Source:fetch(file, is_optional)
   local is_absent = self.absent[file] or self.commit and exists(self:place_of(file, ".no_exist"))
   local checksum = not (is_absent or is_optional and self.is_offline) and self:checksum_of(file, is_optional)
   if not checksum then
      return false
   end
   local request, blob = self:request(file), self.cache .. "/blobs/" .. checksum
   if not (exists(blob) or exists(self:place_of(file))) then
      request.path, request.checksum, request.digest = blob, checksum, #checksum == 40 and "git" or "sha256"
      if self.options.progress then
         printing.note("grain: downloading %s/%s", self.name, file)
      end
      http.download(request)
   end
   local depth = select(2, file:gsub("/", ""))
   downloads.link(self.who, self:place_of(file), ("../"):rep(depth + 2) .. "blobs/" .. checksum, blob)
   return true
end

--- The first of the files that is at hand, or else that the hub has. Their names may come from the model's
--- own files, and so are checked.
---@param files string[]
---@param is_optional? boolean
---@return string? path, string? file
function Source:first_of(files, is_optional)
   for _, file in ipairs(files) do
      if type(file) ~= "string" or ("/" .. file .. "/"):find("/%.?%.?/") or file:find("[%c\\]") then
         self:fail("%s is not the name of a file inside the model's folder", errors.describe(file))
      elseif self.contents then
         if self.contents[file] then
            self.paths[file] = self.paths[file] or self.opened:add(self.who, file, self.contents[file])
            return self.paths[file], file
         end
      elseif (self.commit or not self.cache) and exists(self:place_of(file)) then
         self.cached_file = file
         return self:place_of(file), file
      end
   end
   for _, file in ipairs(self.cache and not environment.is_set("HF_HUB_OFFLINE") and files or {}) do
      if self:fetch(file, is_optional) then
         return self:place_of(file), file
      end
   end
end

--- The path and the name of the first of these files that the model has. A name may have a subfolder.
---@param ... string
---@return string path, string file
function Source:find(...)
   local path, file = self:first_of({ ... })
   local wanted = table.concat({ ... }, " or ")
   if not (path or self.cache) then
      self:fail("%s has no %s", self.contents and "it" or "this folder", wanted)
   elseif not path and environment.is_set("HF_HUB_OFFLINE") then
      self:fail(
         "%s is set, and %s has no %s",
         select(2, environment.setting("HF_HUB_OFFLINE")),
         self.cache,
         wanted
      )
   elseif not path then
      self:fail("the hub has no %s for that name, at revision %s", wanted, self.options.revision)
   end
   return assert(path), (assert(file))
end

--- As `find`, but it gives nil if the model has none of them. The cache remembers that, too.
---@param ... string
---@return string? path, string? file
function Source:find_optional(...)
   return self:first_of({ ... }, true)
end

---@param file string
---@return string
function Source:text(file)
   return (bytes.read_text(self.who, (self:find(file)), nil, MOST_TEXT_BYTES))
end

--- A table, which grain.text.json can write back as it was.
---@param file string
---@return table
function Source:json(file)
   local who = self:title(file)
   return (check.argument(who, "content", json.parse(who, self:text(file)), check.table()))
end

---@param file string
---@return table?
function Source:optional_json(file)
   return self:find_optional(file) and self:json(file) or nil
end

--- Records what was learnt, once the model has been read, so that a failed refresh leaves the old version in
--- use.
---@param ref string the file that holds the revision's commit
---@param known? string its content
function Source:remember(ref, known)
   if not (self.commit and exists(self:place_of(""))) then
      return
   elseif self.commit ~= known then
      bytes.write(self.who, ref, self.commit, true)
   end
   for file in entries(self.absent) do
      pcall(bytes.write, self.who, self:place_of(file, ".no_exist"), "", true) -- it only saves a request
   end
end

local NAME = check.rule("a path, a name on the hub, or a table of files' contents by name", function(value)
   for file, content in entries(check.is_plain(value) and value or {}) do
      if type(file) ~= "string" or type(content) ~= "string" then
         return false
      end
   end
   return check.is_plain(value) or check.path().test(value)
end)()

--- Returns what `reader` makes of the files of a folder, of a model on the hub, or in a table.
---@generic T
---@param who string
---@param name string|table<string, string>
---@param options? table
---@param reader fun(source: grain.Source): T
---@return T
function hub.read(who, name, options, reader)
   check.argument(who, "name", name, NAME)
   local source = setmetatable(
      { who = who, name = name, absent = {}, options = check.options(who, options, hub.OPTIONS) },
      Source
   )
   if source.options.progress == nil then
      source.options.progress = printing.is_verbose and not environment.is_set("HF_HUB_DISABLE_PROGRESS_BARS")
   end
   if type(name) == "table" then
      return (
         memory_files.using(function(files)
            source.name, source.contents, source.opened, source.paths = "the table of files", name, files, {}
            return reader(source)
         end)
      )
   elseif exists(name .. "/.") then
      return (reader(source))
   elseif #name > LONGEST_NAME or name:find("--", 1, true) or not is_plain_path(name, 2) then
      errors.raise('%s: %s is neither a folder nor a name such as "owner/model"', who, errors.describe(name))
   end
   source.cache = ("%s/models--%s"):format(
      environment.path_in_home("HF_HUB_CACHE", "hub"),
      (name:gsub("/", "--"))
   )
   local revision = source.options.revision
   local ref = source.cache .. "/refs/" .. revision
   local known = is_hash(revision, 40) and revision or content_of(ref)
   source.commit = is_hash(known, 40) and (known == revision or not source.options.refresh) and known or nil
   source.was_cached = source.commit ~= nil and exists(source:place_of(""))
   local result = reader(source)
   source:remember(ref, known)
   return result
end

return hub
