-- Requests over HTTP, and what else a cache of downloads needs.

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

---@class grain.HttpResponse
---@field status integer 0 if there was no answer
---@field headers string of each redirect too
---@field problem? string
---@field retry_after number the seconds that the server asks for, or 0
---@field was_cut_off? boolean whether the connection failed, in a way that may pass

---@param download any
---@param response any
---@param watch? fun(received: number, expected: number)
local function follow(download, response, watch)
   while handles.fence(C.grb_download_advance(download, response)) and not signals.pending() do
      if watch and (response.status == 200 or response.status == 206) then
         watch(response.received, response.expected)
      end
   end
end

--- One request, to be made while signals are deferred. `watch` hears of the bytes so far, and of the total
--- or 0.
---@param request grain.HttpRequest
---@param file? string takes the bytes that it does not have yet; nil asks only for the headers
---@param watch? fun(received: number, expected: number)
---@return grain.HttpResponse
function downloads.request(request, file, watch)
   ---@type any
   local response = ffi.new("grb_response", { headers = "" })
   local url = c_string("the address", request.url)
   local download = C.grb_download_begin(url, request.token, request.patience or STALL_SECONDS, file)
   if download == nil then
      return { status = 0, headers = "", retry_after = 0, problem = handles.take_error() }
   end
   local ok, raised = pcall(follow, download, response, watch)
   local answer = { status = response.status, headers = ffi.string(response.headers) }
   answer.retry_after, answer.was_cut_off = response.retry_after, response.was_cut_off
   answer.problem = C.grb_download_end(download) < 0 and handles.take_error() or nil
   errors.propagate(ok, raised)
   return answer
end

---@param path string
---@param digest? "sha256"|"sha256 unzipped"|"git"
---@return string? checksum in hexadecimal
---@return string? problem
function downloads.checksum(path, digest)
   local hex = ffi.new("char[65]")
   if handles.fence(C.grb_checksum(path, digest or "sha256", hex)) < 0 then
      return nil, handles.take_error()
   end
   return ffi.string(hex)
end

--- Puts `file` in the place of `path`, as a save would.
---@param file string
---@param path string
---@return string? problem
function downloads.move(file, path)
   return C.grb_move_into_place(file, path) < 0 and handles.take_error() or nil
end

--- It ends early once a deferred signal has come.
---@param seconds number
function downloads.sleep(seconds)
   for _ = 1, math.ceil(seconds * 20) do
      C.grb_sleep(signals.pending() and 0 or 50)
   end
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
