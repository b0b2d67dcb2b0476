local markdown = require "spec.support.markdown"
local system = require "spec.support.system"

local ROOT = system.run("pwd"):match("[^\n]+")

local function list(patterns)
   local paths = {}
   for path in system.run("ls " .. patterns):gmatch("[^\n]+") do
      paths[#paths + 1] = path
   end
   return paths
end

--- Runs a page in a process and a folder of its own. Returns what went wrong, or nil.
local function run_page(path)
   local output, status = system.run(
      ('cd %s && LUA_PATH=%s"$LUA_PATH" luajit %s %s'):format(
         system.quote(system.folder()),
         system.quote(ROOT .. "/?.lua;"),
         system.quote(ROOT .. "/spec/support/run_page.lua"),
         system.quote(path)
      )
   )
   return status ~= 0 and output or nil
end

--- The relative links of a page that lead to no file or no heading.
local function broken_links(path)
   local broken = {}
   for _, link in ipairs(markdown.read(path).links) do
      local name, anchor = link.target:match("^([^#]*)#?(.*)")
      local target = name == "" and path or path:gsub("[^/]*$", "") .. name
      local file = io.open(target)
      local resolves = file and file:close() and (anchor == "" or markdown.read(target).anchors[anchor])
      if not resolves and not name:find("^https?://") then
         broken[#broken + 1] = ("line %d: %s"):format(link.line, link.target)
      end
   end
   return broken
end

describe("the manual", function()
   -- The examples in docs/reference/ are run by what generates it.
   for _, path in ipairs(list("README.md docs/*.md")) do
      it("has Lua that runs in " .. path, function()
         assert.is_nil(run_page(ROOT .. "/" .. path))
      end)
   end

   for _, path in ipairs(list("README.md docs/*.md docs/*/*.md")) do
      it("has links that resolve in " .. path, function()
         assert.same({}, broken_links(path))
      end)
   end

   it("has each page in the README's table", function()
      local readme = system.read("README.md")
      for _, path in ipairs(list("docs/*.md")) do
         assert.truthy(readme:find("](" .. path .. ")", 1, true), path)
      end
   end)
end)

describe("the check of the manual", function()
   local function page(text)
      return system.write(system.folder() .. "/page.md", text)
   end

   local function lua(code, needs)
      return (needs and "<!-- needs: " .. needs .. " -->\n" or "") .. "```lua\n" .. code .. "\n```\n"
   end

   it("keeps a block's locals for the next, and names the line that fails", function()
      assert.matches("page.md:5: 42", run_page(page(lua("local x = 41") .. lua("error(tostring(x + 1))"))))
   end)

   it("holds a line to what it says it prints", function()
      assert.is_nil(run_page(page(lua("print(grain.ones(2), 3) --> [1 1]"))))
      assert.matches("page.md:2: expected 1 but it printed 10", run_page(page(lua("print(10) --> 1"))))
      assert.matches("it printed nothing", run_page(page(lua("local x = 1 --> 1"))))
   end)

   it("only compiles a block that needs something, and knows what can be needed", function()
      assert.is_nil(run_page(page(lua("error()", "gpu"))))
      assert.matches("page.md:3: .*near", run_page(page(lua("x = = 1", "gpu"))))
      assert.matches("not 'luck'", run_page(page(lua("x = 1", "luck"))))
   end)

   it("finds a link to no file or no heading", function()
      local path = page("# A `b`, c\n# D\n# D\n[1](#a-b-c) [2](page.md#d-1) `[3](x)`\n[4](#e) [`5`](no.md)\n")
      assert.same({ "line 5: #e", "line 5: no.md" }, broken_links(path))
   end)
end)
