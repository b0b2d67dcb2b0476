-- Requests over HTTP, and the links that a cache of downloads needs.

local C = require "grain.ffi.library"
local c_string = require "grain.ffi.c_string"
local errors = require "grain.core.errors"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"
local signals = require "grain.ffi.signals"

local STALL_SECONDS = 30

local downloads = {}

---@class grain.HttpRequest
---@field url string
---@field token? string a bearer token, which no redirect carries to another host
---@field patience? integer the seconds without data before it gives up
---@field path? string created only if it all arrives with the checksum; nil asks only for the headers
---@field checksum? string in hexadecimal
---@field digest? "sha256"|"sha256 unzipped"|"git"

---@class grain.HttpResponse
---@field status integer 0 if there was no answer
---@field headers string of each redirect too
---@field problem? string

---@param download any
---@param response any
---@param watch? fun(received: number, expected: number)
local function follow(download, response, watch)
   while handles.fence(C.grb_download_advance(download, response)) and not signals.pending() do
      if watch and response.status == 200 then
         watch(response.received, response.expected)
      end
   end
end

---@param request grain.HttpRequest
---@param watch? fun(received: number, expected: number)
---@return grain.HttpResponse
local function perform(request, watch)
   ---@type any
   local response = ffi.new("grb_response", { headers = "" })
   local download = C.grb_download_begin(
      c_string("the address", request.url),
      request.token,
      request.patience or STALL_SECONDS,
      request.path,
      request.checksum,
      request.digest or "sha256"
   )
   if download == nil then
      return { status = 0, headers = "", problem = handles.take_error() }
   end
   local ok, raised = pcall(follow, download, response, watch)
   local answer = { status = response.status, headers = ffi.string(response.headers) }
   answer.problem = C.grb_download_end(download) < 0 and handles.take_error() or nil
   errors.propagate(ok, raised)
   return answer
end

--- `watch` hears of the bytes so far, and of the total or 0. Ctrl-C and SIGTERM take effect once the
--- unfinished file is removed.
---@param request grain.HttpRequest
---@param watch? fun(received: number, expected: number)
---@return grain.HttpResponse
function downloads.request(request, watch)
   local response = signals.deferring(perform, request, watch)
   signals.deliver(signals.pending())
   return response
end

--- Makes `path` a symbolic link, written as `link`, to `file`; or failing that, moves `file` there.
---@param who string
---@param path string
---@param link string
---@param file string
function downloads.link(who, path, link, file)
   handles.check(C.grb_link(path, link, file), who)
end

return downloads
