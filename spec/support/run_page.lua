-- Runs the Lua blocks of a page in order, as if pasted at the prompt, and fails at the first problem.
-- Usage: luajit run_page.lua PAGE
--
-- A block after `<!-- needs: gpu -->` is only compiled. A line that ends in `--> text` must print that text,
-- or start to; spacing does not count.

local Session = require "grain.cli.repl.session"
local grain = require "grain"
local markdown = require "spec.support.markdown"

local NEEDS = { gpu = true, host = true, mpi = true, network = true }

local path, session, printed = arg[1], Session.new(), {}
local chunk_name = "=" .. path:match("[^/]*$")

_G.grain, _G.chain, _G.optim, _G.data = grain, grain.chain, grain.optim, grain.data

function _G.print(...)
   local words, caller = {}, debug.getinfo(2, "Sl")
   for i = 1, select("#", ...) do
      words[i] = tostring((select(i, ...)))
   end
   if caller and caller.source == chunk_name then
      printed[caller.currentline] = table.concat(words, " ")
   end
end

local function fail(line, problem)
   io.stderr:write(("%s:%d: %s\n"):format(path, line, problem))
   os.exit(1)
end

local function squeeze(text)
   return ((text .. " "):gsub("%s+", " "):gsub("%[ ", "["))
end

local function check_claims(block)
   for i, line in ipairs(block.lines) do
      local claim, found = line:match("%-%-> (.*)"), printed[block.line + i] or "nothing"
      if claim and squeeze(found):sub(1, #squeeze(claim)) ~= squeeze(claim) then
         fail(block.line + i, ("expected %s but it printed %s"):format(claim, found))
      end
   end
end

local function run(block)
   if block.needs and not NEEDS[block.needs] then
      fail(block.line, ("a block may need gpu, host, mpi or network, not '%s'"):format(block.needs))
   end
   local code = ("\n"):rep(block.line) .. table.concat(block.lines, "\n")
   local _, problem = load(code, chunk_name)
   if not problem and not block.needs then
      _, problem = session:run(assert(session:compile(code, chunk_name, false)))
      if not problem then
         check_claims(block)
      end
   end
   if problem then
      fail(block.line, problem)
   end
end

for _, block in ipairs(markdown.read(path).blocks) do
   if block.language == "lua" then
      run(block)
   end
end
