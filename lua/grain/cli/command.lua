-- The `grain` command: runs scripts, code, models and the REPL, and describes the install or a file.

local errors = require "grain.core.errors"
local grain = require "grain"
local iteration = require "grain.tensor.iteration"
local printing = require "grain.core.printing"
local signals = require "grain.ffi.signals"

local USAGE = [=[
usage: grain [-i] [-e code]... [script.lua [arguments]]
       grain run MODEL [INPUT] | info | inspect FILE | jupyter install | --version
  -e code       run the code, with grain loaded
  -i            open the REPL afterwards; with nothing to run, grain opens it anyway
  -             read the script from standard input
  run MODEL     run a published model on an input, or chat with it; see grain run --help
  info          print versions, the instruction set, threads, devices and optional features
  inspect FILE  list the tensors in a file
  jupyter install [--prefix FOLDER]
                register the kernel grain with Jupyter, for this user or under a prefix
]=]

local INTERPRETER = arg[-1] and not arg[-2] and arg[-1] or "luajit"

---@class grain.Request
---@field code string[] from each -e
---@field words string[] the script or the subcommand, and its arguments
---@field interactive boolean
---@field answer? string to print instead

--- Returns nil and what is wrong, for a bad command line.
---@param words string[]
---@return grain.Request?, string?
local function parse(words)
   local request = { code = {}, words = words, interactive = #words == 0 }
   while words[1] and words[1]:find("^%-.") do
      local flag = table.remove(words, 1)
      if flag == "--version" or flag == "--help" or flag == "-h" then
         request.answer = flag == "--version" and "grain " .. grain.version .. "\n" or USAGE
      elseif flag == "-i" then
         request.interactive = true
      elseif flag == "-e" and words[1] then
         table.insert(request.code, table.remove(words, 1))
      elseif flag == "--" then
         break
      else
         return nil, flag == "-e" and "-e needs code" or "unknown option " .. flag
      end
   end
   if words[1] == "info" and #words > 1 then
      return nil, "info takes no arguments"
   elseif words[1] == "inspect" and #words ~= 2 then
      return nil, "inspect needs one file"
   end
   return request
end

--- A script's source, without a line that starts with #.
---@param path string
---@return string
local function read_script(path)
   ---@type file*?, string?
   local file, problem = io.stdin, nil
   if path ~= "-" then
      file, problem = io.open(path, "rb")
   end
   if not file then
      error("cannot open " .. problem, 0)
   end
   local source, reason = file:read("*a")
   if file ~= io.stdin then
      file:close()
   end
   source = source or errors.raise("cannot read %s: %s", path, reason)
   return (source:gsub("^\239\187\191", ""):gsub("^#[^\n]*", ""))
end

--- Before a REPL, the code runs in its session, which keeps the top-level locals.
---@param repl grain.Repl?
---@param source string
---@param name string
---@param ... string
---@return string? problem
local function run(repl, source, name, ...)
   local fn, problem = load(source, name)
   local chunk = fn and repl and repl.session:compile(source, name, false)
   if repl and chunk then
      return (select(2, repl.session:run(chunk, ...)))
   elseif fn then
      fn(...)
   end
   return problem
end

---@param request grain.Request
---@param repl grain.Repl?
---@return string? problem
local function perform(request, repl)
   local words = request.words
   _G.arg = { [0] = words[1], unpack(words, 2) }
   for _, code in ipairs(request.code) do
      _G.grain = grain
      local problem = run(repl, code, "=(command line)")
      if problem then
         return problem
      end
   end
   if words[1] == "info" then
      print(require "grain.cli.info"())
   elseif words[1] == "inspect" then
      print(tostring(grain.inspect(words[2])))
   elseif words[1] == "run" then
      return require "grain.cli.run"()
   elseif words[1] == "jupyter" then
      return require "grain.cli.jupyter"({ unpack(words, 2) }, INTERPRETER)
   elseif words[1] then
      return run(
         repl,
         read_script(words[1]),
         words[1] == "-" and "=stdin" or "@" .. words[1],
         unpack(words, 2)
      )
   end
end

---@param words string[]
---@return integer status
local function main(words)
   local request, mistake = parse(words)
   if not request then
      io.stderr:write("grain: ", printing.printable(mistake), "\n", USAGE)
      return 2
   elseif request.answer then
      io.write(request.answer)
      return 0
   end
   printing.is_verbose = true
   _G.next, _G.pairs = iteration.next, iteration.pairs
   local at_terminal = request.interactive and require("grain.core.terminal").is_terminal(io.stdin)
   local repl = request.interactive and require("grain.cli.repl").new(at_terminal) or nil
   signals.catch(at_terminal)
   local _, problem = xpcall(perform, errors.with_trace, request, repl)
   local interrupted = signals.was_interrupted()
   if problem then
      io.stdout:flush()
      io.stderr:write("grain: ", printing.printable_lines(problem), "\n")
   end
   if repl then
      return repl:run()
   elseif problem and interrupted and problem:find("interrupted") then
      signals.die_of("INT")
   end
   return problem and 1 or 0
end

os.exit(main({ ... }), true)
