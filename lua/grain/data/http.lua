-- Requests that are tried again, and downloads that go on from where they stopped.

local bytes = require "grain.ffi.bytes"
local downloads = require "grain.ffi.downloads"
local errors = require "grain.core.errors"
local locks = require "grain.ffi.locks"
local native = require "grain.ffi.native"
local paths = require "grain.core.paths"
local printing = require "grain.core.printing"
local signals = require "grain.ffi.signals"
local terminal = require "grain.core.terminal"

local http = {}

local SECONDS_BETWEEN_BARS, BAR_WIDTH = 0.1, 20
local ERASE_LINE = terminal.ERASE_LINE

local RETRIES, FIRST_WAIT, LONGEST_BACKOFF, LONGEST_RETRY_AFTER = 5, 0.25, 30, 600
local MAY_PASS = { [408] = true, [429] = true, [500] = true, [502] = true, [503] = true, [504] = true }

---@class grain.Download: grain.HttpRequest
---@field path string
---@field checksum? string in hexadecimal
---@field digest? "sha256"|"sha256 unzipped"|"git"
---@field replaces? boolean whether to download even if the file is there
---@field quiet? boolean

-- Progress -------------------------------------------------------------------------------------

---@param received number
---@param expected number or 0
---@param rate number in bytes a second
---@return string
local function bar(received, expected, rate)
   local speed = ("%.1f MB/s"):format(rate / 1e6)
   if expected == 0 then
      return ("%.1f MB  %s"):format(received / 1e6, speed)
   end
   local cells = terminal.bar(math.min(received / expected, 1), BAR_WIDTH)
   return ("%s  %.1f/%.1f MB  %s"):format(cells, received / 1e6, expected / 1e6, speed)
end

--- Shows a bar if standard error is a terminal.
---@param request grain.Download
---@param file string
---@param held number the bytes that the file has already
---@return grain.HttpResponse
local function with_bar(request, file, held)
   local width, started = not request.quiet and terminal.live_width(), native.seconds()
   local shown = started
   local ok, response = pcall(downloads.request, request, file, function(received, expected)
      local now = native.seconds()
      if width and now - shown >= SECONDS_BETWEEN_BARS then
         io.stderr:write(
            ERASE_LINE,
            bar(received, expected, (received - held) / (now - started)):sub(1, width - 1)
         )
         shown = now
      end
   end)
   io.stderr:write(shown > started and ERASE_LINE or "")
   return (errors.propagate(ok, response))
end

-- Trying again ---------------------------------------------------------------------------------

--- The seconds that the server asks for. Hugging Face's hub gives those until a spent quota is renewed in the
--- header RateLimit, as in `"resolvers";r=0;t=55`.
---@param response grain.HttpResponse
---@return number
local function wait_asked_for(response)
   local renewal = response.status == 429
      and response.headers:lower():match("\nratelimit:%C-; *r *= *0 *; *t *= *(%d+)")
   return math.max(response.retry_after, tonumber(renewal) or 0)
end

--- Waits, and returns true, if a request that has now failed this many times in a row is worth another try.
---@param response grain.HttpResponse
---@param failures integer
---@param quiet? boolean
---@return boolean
local function waited(response, failures, quiet)
   local retries = tonumber((paths.setting("GRAIN_DOWNLOAD_RETRIES") or ""):match("^%d+$")) or RETRIES
   local asked = wait_asked_for(response)
   if signals.pending() or failures > retries or not (response.was_cut_off or MAY_PASS[response.status]) then
      return false
   elseif asked > LONGEST_RETRY_AFTER then
      local message = "%s, and the server asks for a wait of %.0f seconds"
      response.problem = message:format(response.problem, asked)
      return false
   end
   local seconds = math.max(asked, math.min(FIRST_WAIT * 2 ^ (failures - 1), LONGEST_BACKOFF))
   if not quiet then
      printing.note("grain: %s; trying again in %g s", response.problem, seconds)
   end
   downloads.sleep(seconds)
   return not signals.pending()
end

--- Ctrl-C and SIGTERM take effect once `fn` has tidied up.
---@param fn function
---@param ... any
---@return any
local function deferring(fn, ...)
   local result = signals.deferring(fn, ...)
   signals.deliver(signals.pending())
   return result
end

--- Asks for the headers alone, until there is no failure that may pass, or `is_enough` accepts the response.
---@param request grain.HttpRequest
---@param quiet boolean
---@param is_enough fun(response: grain.HttpResponse): any
---@return grain.HttpResponse
function http.head(request, quiet, is_enough)
   return (
      deferring(function()
         local response, failures = downloads.request(request), 1
         while response.problem and not is_enough(response) and waited(response, failures, quiet) do
            response, failures = downloads.request(request), failures + 1
         end
         return response
      end)
   )
end

-- Downloading ----------------------------------------------------------------------------------

--- The part of a download that has arrived.
---@class grain.PartialFile
---@field path string
---@field can_resume boolean whether the server gives a range of bytes
---@field version? string the server's ETag or date for the content

---@param path string
---@return number
local function size_of(path)
   local file = io.open(path, "rb")
   local size = file and file:seek("end") or 0
   return file and file:close() and size or 0
end

---@param partial grain.PartialFile
local function discard(partial)
   local ok, problem = os.remove(partial.path)
   if not ok then
      errors.raise("%s", problem)
   end
end

--- Asks for the rest of the file. Returns no response if what had arrived is of no use, and has been removed.
---@param request grain.Download
---@param partial grain.PartialFile
---@return grain.HttpResponse?
local function fetch_rest(request, partial)
   local held = size_of(partial.path)
   if held > 0 and not (request.checksum or partial.version) then -- nothing would show that it has changed
      return discard(partial)
   end
   local response = with_bar(request, partial.path, held)
   local status, version = response.status, partial.version
   local headers = response.headers:lower():match(".*\nhttp/(.*)") or response.headers:lower()
   if status == 200 or status == 206 then
      partial.can_resume = status == 206 or headers:find("\naccept%-ranges: *bytes") ~= nil
      partial.version = headers:match("\netag: *(%C+)") or headers:match("\nlast%-modified: *(%C+)")
   end
   local has_changed = status == 206 and not request.checksum and partial.version ~= version
   if held > 0 and (status == 200 or status == 416 or has_changed) then
      return discard(partial)
   elseif not response.problem and status ~= 0 and status ~= (held > 0 and 206 or 200) then
      response.problem = ("the server answered with status %d"):format(status)
   end
   return response
end

---@param request grain.Download
---@param path string
---@return string? problem
local function verify(request, path)
   if not request.checksum then
      return nil
   end
   local found, problem = downloads.checksum(path, request.digest)
   return problem
      or found ~= request.checksum and ("its checksum is %s, not %s"):format(found, request.checksum)
      or nil
end

--- Fills the partial file. A failure counts only if it leaves no more of the file than there has been before.
---@param request grain.Download
---@param partial grain.PartialFile
---@return string? problem
local function fetch(request, partial)
   local failures, most, has_restarted = 0, size_of(partial.path), false
   while not signals.pending() do
      local is_resumed = size_of(partial.path) > 0
      local response = fetch_rest(request, partial)
      if response and not response.problem then
         local problem = verify(request, partial.path)
         if not problem then
            return nil
         end
         discard(partial)
         if has_restarted or not is_resumed then -- or else the fault may have been in the earlier part
            return problem
         end
         has_restarted, most = true, 0
      elseif response then
         failures = size_of(partial.path) > most and 1 or failures + 1
         most = math.max(most, size_of(partial.path))
         if not waited(response, failures, request.quiet) then
            return response.problem
         end
      end
   end
   return "it was stopped"
end

--- One process at a time downloads a file, and the others wait and then find it there.
---@param request grain.Download
---@return string? problem
local function download_alone(request)
   bytes.make_folders(request.path)
   local unlock = locks.try(request.path)
   if not (unlock or request.quiet) then
      printing.note("grain: waiting for another process to download %s", request.path)
   end
   while not (unlock or signals.pending()) do
      downloads.sleep(0.1)
      unlock = locks.try(request.path)
   end
   if not unlock or (paths.exists(request.path) and not request.replaces) then
      return unlock and unlock()
   end
   local partial = { path = request.path:gsub("[^/]*$", ".%0.partial", 1), can_resume = true }
   local ok, problem = pcall(fetch, request, partial)
   if ok and not problem then
      problem = downloads.move(partial.path, request.path)
   end
   if not (request.checksum and partial.can_resume and size_of(partial.path) > 0) then
      os.remove(partial.path)
   end
   unlock()
   return (errors.propagate(ok, problem))
end

--- Creates `request.path` and its folders, or raises. What has arrived is then kept in a hidden file for the
--- next try, if the server can resume and there is a checksum to vouch for the result.
---@param request grain.Download
function http.download(request)
   local ok, problem = pcall(deferring, download_alone, request)
   if not ok and errors.is_interruption(problem) then
      errors.propagate(ok, problem)
   elseif problem then
      problem = ok and problem or errors.reason(problem)
      errors.raise("could not download %s to %s: %s", request.url, request.path, problem)
   end
end

return http
