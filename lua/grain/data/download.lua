-- Downloading a file, with a progress bar if standard error is a terminal.

local downloads = require "grain.ffi.downloads"
local errors = require "grain.core.errors"
local native = require "grain.ffi.native"
local terminal = require "grain.core.terminal"

local SECONDS_BETWEEN_BARS, BAR_WIDTH = 0.1, 20
local ERASE_LINE = terminal.ERASE_LINE

---@param received number
---@param expected number or 0
---@param seconds number
---@return string
local function bar(received, expected, seconds)
   local speed = ("%.1f MB/s"):format(received / 1e6 / seconds)
   if expected == 0 then
      return ("%.1f MB  %s"):format(received / 1e6, speed)
   end
   local cells = terminal.bar(math.min(received / expected, 1), BAR_WIDTH)
   return ("%s  %.1f/%.1f MB  %s"):format(cells, received / 1e6, expected / 1e6, speed)
end

---@param request grain.HttpRequest
---@param width integer of the terminal
---@return grain.HttpResponse
local function with_bar(request, width)
   local started = native.seconds()
   local shown = started
   local ok, response = pcall(downloads.request, request, function(received, expected)
      local now = native.seconds()
      if now - shown >= SECONDS_BETWEEN_BARS then
         io.stderr:write(ERASE_LINE, bar(received, expected, now - started):sub(1, width - 1))
         shown = now
      end
   end)
   io.stderr:write(shown > started and ERASE_LINE or "")
   return (errors.propagate(ok, response))
end

--- Creates `request.path` and its folders, or raises and leaves no file.
---@param request grain.HttpRequest
---@param quiet? boolean
local function download(request, quiet)
   local width = not quiet and terminal.live_width()
   local problem = (width and with_bar(request, width) or downloads.request(request)).problem
   if problem then
      errors.raise("could not download %s to %s: %s", request.url, request.path, problem)
   end
end

return download
