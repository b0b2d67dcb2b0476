-- `grain jupyter`: registering the kernel with Jupyter, and starting it.

local bytes = require "grain.ffi.bytes"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local json = require "grain.text.json"
local lazy_require = require "grain.core.lazy_require"
local paths = require "grain.core.paths"

local USAGE = "usage: grain jupyter install [--prefix FOLDER]"

--- The absolute form of a path, since Jupyter starts a kernel in the notebook's folder.
---@param path string
---@return string
local function absolute(path)
   return path:find("^/") and path or (paths.setting("PWD") or ".") .. "/" .. path:gsub("^%./", "")
end

--- A search path of Lua's, less its templates that depend on the current folder.
---@param templates string
---@param module string the template that finds this module stays
---@return string
local function search_path(templates, module)
   local kept = {}
   for template in templates:gmatch("[^;]+") do
      if template:find("^/") or package.searchpath(module, template) then
         kept[#kept + 1] = absolute(template)
      end
   end
   return table.concat(kept, ";") .. ";;"
end

--- Writes the kernel's description where Jupyter looks: in the user's folder, or under a prefix.
---@param prefix string?
---@param interpreter string
local function install(prefix, interpreter)
   lazy_require("grain.ffi.zmq") -- which names the package to install, if the kernel could not start
   local data = prefix and prefix .. "/share/jupyter"
      or paths.setting("JUPYTER_DATA_DIR")
      or (paths.setting("XDG_DATA_HOME") or (paths.setting("HOME") or ".") .. "/.local/share")
         .. "/jupyter"
   local command = absolute((assert(package.searchpath("grain.cli.command", package.path))))
   local program = interpreter:find("/") and absolute(interpreter) or interpreter
   local description = {
      argv = { program, command, "jupyter", "kernel", "{connection_file}" },
      env = {
         LUA_PATH = search_path(package.path, "grain"),
         LUA_CPATH = search_path(package.cpath, "grain.libgrain"),
      },
      display_name = "grain",
      language = "lua",
      interrupt_mode = "signal",
   }
   local folder = data .. "/kernels/grain"
   bytes.write("jupyter", folder .. "/kernel.json", json.format("jupyter", description), true)
   print("Installed the kernel grain in " .. folder)
end

local PORT = check.range(1, 65535)()
local TRANSPORT = check.one_of({ "tcp", "ipc" }, "tcp")
local SCHEME = check.one_of({ "hmac-sha256" }, "hmac-sha256")

---@param path string Jupyter's connection file
local function serve(path)
   local who = "jupyter: " .. path
   local given =
      check.argument(who, "content", json.parse(who, bytes.read_text("jupyter", path)), check.table())
   local transport = check.argument(who, "transport", given.transport, TRANSPORT)
   local host, addresses = check.argument(who, "ip", given.ip, check.path()), {}
   check.argument(who, "signature_scheme", given.signature_scheme, SCHEME)
   for i, channel in ipairs({ "shell", "control", "iopub", "stdin", "hb" }) do
      local port = check.argument(who, channel .. "_port", given[channel .. "_port"], PORT)
      addresses[i] = (transport == "tcp" and "tcp://%s:%d" or "ipc://%s-%d"):format(host, port)
   end
   local key = check.argument(who, "key", given.key, check.string())
   local sockets = lazy_require("grain.ffi.zmq").open(addresses)
   local kernel = lazy_require("grain.cli.jupyter.kernel").new(sockets, key)
   local ok, problem = pcall(kernel.run, kernel)
   kernel.output:release()
   sockets:close()
   errors.propagate(ok, problem)
end

--- Returns what is wrong with the command line, if anything.
---@param words string[] those after "jupyter"
---@param interpreter string the program that is running this
---@return string?
return function(words, interpreter)
   if words[1] == "install" and (#words == 1 or (#words == 3 and words[2] == "--prefix")) then
      install(words[3], interpreter)
   elseif words[1] == "kernel" and #words == 2 then
      serve(words[2])
   else
      return USAGE
   end
end
