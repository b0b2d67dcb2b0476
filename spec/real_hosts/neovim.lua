-- Uses the Neovim example in a headless editor.

local uv = vim.uv or vim.loop

local function open(name, lines)
   vim.cmd("edit " .. name)
   vim.api.nvim_buf_set_lines(0, 0, -1, false, lines)
   return vim.api.nvim_get_current_buf()
end

local notes = {}
function vim.notify(text)
   notes[#notes + 1] = text
end

--- Returns the first result, the seconds that it took, and the longest that the editor did not respond.
local function search(query)
   local timer, started, longest, noted = uv.new_timer(), uv.hrtime(), 0, #notes
   local last = started
   timer:start(1, 1, function()
      longest, last = math.max(longest, uv.hrtime() - last), uv.hrtime()
   end)
   vim.cmd("Semantic " .. query)
   local function is_answered()
      return vim.fn.getqflist({ title = 1 }).title == "Semantic " .. query or #notes > noted
   end
   assert(not is_answered(), "the command waited for the model")
   assert(vim.wait(280000, is_answered, 1), "no answer came")
   timer:close()
   vim.cmd("cclose")
   return vim.fn.getqflist()[1], (uv.hrtime() - started) / 1e9, longest / 1e9
end

local function check()
   local filler = { "bytes that are \255 not UTF-8" }
   for i = 2, 1000 do
      filler[i] = ("local value%d = compute(%d) + offset"):format(i, i)
   end
   open("code.txt", filler)
   local pets = open("pets.txt", { "Taxes are due in April.", "", "The kitten sleeps on the sofa." })
   local food = open("food.txt", { "Boil the pasta for nine minutes.", "The train leaves at noon." })

   local semantic = require "semantic"
   local model = semantic.model
   semantic.model = "./no such model"
   search("anything")
   assert(#notes == 1 and notes[1]:find("no such model"), notes[1])
   semantic.model = model

   local found, seconds, stall = search("a cat having a nap")
   assert(#notes == 1, notes[2])
   assert(found.bufnr == pets and found.lnum == 3, vim.inspect(found))
   local message = "the first search of 1,004 lines took %.2f s, and the editor paused for at most %.1f ms\n"
   io.write(message:format(seconds, 1000 * stall))
   vim.api.nvim_buf_set_lines(food, 0, 0, false, { "Replace the tyres of the bicycle." })
   found, seconds = search("how to cook spaghetti")
   assert(found.bufnr == food and found.lnum == 2, vim.inspect(found))
   io.write(("the next, after an edit, took %.0f ms\n"):format(1000 * seconds))
   assert(not package.loaded.grain, "the editor's own state has loaded grain")

   for i = 1, 1000 do
      filler[i] = "another line " .. i
   end
   open("more.txt", filler)
   vim.cmd("Semantic the editor quits during this search")
   vim.wait(50)
end

local ok, problem = pcall(check)
io.stderr:write(ok and "" or problem .. "\n")
vim.cmd(ok and "qall!" or "cquit")
