-- Scratch folders, files and other processes, for specs.

local system = {}

function system.quote(word)
   return "'" .. word:gsub("'", [['\'']]) .. "'"
end

--- Runs a shell command. Returns what it printed on both streams, and its exit status, which is 124
--- if it hung for ten minutes.
function system.run(command)
   local limited = ('timeout 600 sh -c %s </dev/null 2>&1; echo " $?"'):format(system.quote(command))
   local pipe = assert(io.popen(limited))
   local output, status = pipe:read("*a"):match("^(.*) (%d+)\n$")
   pipe:close()
   return output, tonumber(status)
end

--- The command that runs Lua code in a new process, with `grain` loaded.
function system.lua(code)
   return "luajit -e " .. system.quote('local grain = require "grain" ' .. code)
end

--- A new empty folder, which scripts/test removes with the rest of its TMPDIR.
function system.folder()
   return (system.run("mktemp -d"):gsub("\n$", ""))
end

function system.read(path)
   local file = assert(io.open(path, "rb"))
   local content = file:read("*a")
   file:close()
   return content
end

function system.write(path, content)
   local file = assert(io.open(path, "wb"))
   assert(file:write(content))
   file:close()
   return path
end

--- The names in a folder, hidden ones too, sorted.
function system.list(folder)
   local names = {}
   for name in system.run("LC_ALL=C ls -A " .. system.quote(folder)):gmatch("[^\n]+") do
      names[#names + 1] = name
   end
   return names
end

return system
