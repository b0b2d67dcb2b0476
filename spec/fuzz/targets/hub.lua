-- The answers of a hub: for each request in turn, a line with the status, the headers, and an empty line.
-- A stand-in gives them, so no request is made. Whatever they say, files stay inside the model's cache.

local downloads = require "grain.ffi.downloads"
local environment = require "grain.models.hub_environment"
local mutations = require "spec.fuzz.mutations"
local support = require "spec.fuzz.support"
local system = require "spec.support.system"

local CONTENT, CACHE = '{"a": 1}', support.PATH .. "-cache"
local CHECKSUM = downloads.checksum(system.write(support.PATH, CONTENT))
local SETTINGS = { HF_HUB_CACHE = CACHE, HF_ENDPOINT = "stand-in", HF_HUB_DISABLE_IMPLICIT_TOKEN = "1" }

local WORDS = mutations.words [=[
   0 200 206 302 401 403 404 416 429 503 EntryNotFound GatedRepo RepoNotFound RevisionNotFound ../../a %s%n W/
   1e999 X-Error-Code X-Error-Message X-Linked-ETag X-Repo-Commit ETag Last-Modified RateLimit
   99999999999999999999
]=]
WORDS[#WORDS + 1] = ("c"):rep(40)

local hub = {}

function hub.seeds()
   local head = "HTTP/1.1 %d\r\nX-Repo-Commit: " .. ("a"):rep(40) .. "\r\n%s\r\n\r\n"
   local found, whole =
      head:format(200, ('ETag: "%s"'):format(CHECKSUM)), head:format(200, "Accept-Ranges: bytes")
   local absent, spent = head:format(404, "X-Error-Code: EntryNotFound"), 'RateLimit: "a";r=0;t=55'
   local linked = head:format(302, ('X-Linked-ETag: "%s"'):format(CHECKSUM))
   local busy = head:format(503, "X-Error-Message: busy")
   return {
      found .. whole .. absent .. found,
      linked .. head:format(429, spent) .. whole .. found .. linked,
      busy .. found .. busy .. whole .. absent .. found,
   }
end

--- Stands in for `downloads.request`. Once the input is used up, nothing answers.
local function answering(input)
   local next_answer = input:gmatch("(.-\r\n)\r\n")
   return function(_, file)
      local headers = next_answer() or ""
      local status = tonumber(headers:match("^%S* (%d%d%d)")) or 0
      if file and (status == 200 or status == 206) then
         system.write(file, status == 200 and CONTENT or CONTENT:sub(1, 3))
      end
      local problem = (status == 0 or status >= 400) and "it failed" or nil
      return { status = status, headers = headers, retry_after = 0, problem = problem }
   end
end

local function call(source, method, file)
   local ok, result = support.try(source[method], source, file)
   if not ok then
      support.fail(result)
   end
   return result
end

local function read(source)
   assert(call(source, "json", "config.json").a == 1, "the content is wrong")
   local path = call(source, "find_optional", "b/other.json") or call(source, "find", "config.json")
   assert(path:find(CACHE .. "/models--a--b/snapshots/", 1, true) == 1 and not path:find("%.%."), path)
end

function hub.run(input)
   local stand_ins = {
      { downloads, "request", answering(input) },
      { downloads, "sleep", function() end },
      {
         environment,
         "setting",
         function(name)
            return SETTINGS[name], name
         end,
      },
   }
   for _, refresh in ipairs({ false, true }) do
      local options = { progress = false, refresh = refresh }
      support.with(stand_ins, support.try, require("grain.models.hub").read, "hub", "a/b", options, read)
   end
   os.execute("rm -rf " .. system.quote(CACHE))
end

function hub.mutate(input)
   return mutations.of_match(input, mutations.any({ "%d%d%d", "[%w-]+" }), WORDS)
end

return hub
