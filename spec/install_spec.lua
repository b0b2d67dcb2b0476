-- scripts/test-install does the installing.

local grain = require "grain"
local markdown = require "spec.support.markdown"
local system = require "spec.support.system"

describe("installing", function()
   it("has a rockspec of the library's version, which builds as the checkout's does", function()
      local function rockspec(version)
         local fields = {}
         setfenv(assert(loadfile(("grain-%s-1.rockspec"):format(version))), fields)()
         return fields
      end
      local released, current = rockspec(grain.version), rockspec("scm")
      current.version = grain.version .. "-1"
      current.source.url = ("file://grain-%s.tar.gz"):format(grain.version)
      assert.same(current, released)
   end)

   it("gives a manual whose links all lead to installed files, and the examples", function()
      local prefix = system.folder()
      local build = system.quote(os.getenv("GRAIN_BUILD") or "build")
      local output, status = system.run(("cmake --install %s --prefix %s"):format(build, prefix))
      assert.equal(0, status, output)
      local links, broken = 0, {}
      for path in system.run("find " .. prefix .. " -name '*.md'"):gmatch("[^\n]+") do
         for _, link in ipairs(markdown.read(path).links) do
            local name = link.target:match("^[^#]*")
            local file = name:find("^https?://") and io.open(path) or io.open(path:gsub("[^/]*$", "") .. name)
            broken[#broken + 1] = not (file and file:close()) and path .. ": " .. name or nil
            links = links + (name:find("^%.%./examples/") and 1 or 0)
         end
      end
      assert.same({}, broken)
      assert.is_true(links > 10)
   end)

   if select(2, system.run("command -v lua5.1")) ~= 0 then
      pending("under PUC Lua (needs lua5.1)")
      return
   end

   it("under PUC Lua, says in one line what to run", function()
      assert.equal(
         "grain needs LuaJIT: run your script with `grain` or `luajit`, not Lua 5.1\n",
         (system.run([[lua5.1 -e 'print((select(2, pcall(require, "grain"))))']]))
      )
   end)
end)
