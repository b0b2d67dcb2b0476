local grain = require "grain"
local serve = require "spec.support.serve"
local system = require "spec.support.system"

local CONTENT = ("abcdefghi"):rep(100)

describe("download", function()
   local server, sha256, folder

   setup(function()
      local served = system.folder()
      sha256 = system.run("sha256sum " .. system.write(served .. "/a.txt", CONTENT)):sub(1, 64)
      server = serve(served)
   end)
   teardown(function()
      server.stop()
   end)
   before_each(function()
      folder = system.folder()
      server.ask("/log")
   end)

   --- What a process prints that downloads from a route, and then the file's content.
   local function download(route, options, retries)
      local code = "io.write(io.open(grain.data.download('http://127.0.0.1:%d/%s/a.txt', { %s })):read('*a'))"
      local settings = "cd %s; no_proxy=127.0.0.1 GRAIN_CACHE=cache GRAIN_DOWNLOAD_RETRIES=%s "
      return (
         system.run(
            settings:format(folder, retries or "")
               .. system.lua(code:format(server.port, route, options or ""))
         )
      )
   end

   it("fetches each address once, unless asked again or the checksum differs", function()
      assert.matches("^grain: downloading http.*/a.txt\n" .. CONTENT, download("files"))
      assert.equal(CONTENT, download("files"))
      assert.equal("GET /files/a.txt -\n", server.ask("/log"))
      assert.matches("404", download("absent"))
      system.write(folder .. "/mine", "old")
      assert.equal("old", download("files", "path = 'mine'"))
      assert.matches("404", download("absent", "path = 'mine', refresh = true"))
      assert.equal("old", system.read(folder .. "/mine"))
      assert.equal(
         CONTENT,
         download(
            "private",
            ("path = 'mine', sha256 = %q, token = 'sesame', progress = false"):format(sha256)
         )
      )
   end)

   it("goes on from where it was cut off, for as long as it gets further", function()
      assert.equal(CONTENT, download("ranges", "path = 'a', progress = false", 1))
      assert.equal("- - from 300 - from 600 ", (server.ask("/log"):gsub("GET %S+ (.-)\n", "%1 ")))
      assert.same({ "a" }, system.list(folder))
   end)

   it("starts again if the file has changed, or the earlier part is of no use", function()
      assert.equal(CONTENT:upper(), download("changing", "progress = false"))
      local cases = { { "ranges", ("x"):rep(700) }, { "ranges", ("x"):rep(999) }, { "files", "x" } }
      for _, case in ipairs(cases) do
         os.remove(folder .. "/a")
         system.write(folder .. "/.a.partial", case[2])
         assert.matches(
            case[1] == "files" and CONTENT or "remaining",
            download(case[1], ("path = 'a', sha256 = %q"):format(sha256), 0)
         )
         assert.matches("from %d+\nGET %S+ %-\n$", server.ask("/log"))
      end
   end)

   it("waits as long as the server asks, within a limit, and gives up in the end", function()
      assert.matches("429; trying again in 1 s\n" .. CONTENT, download("busy", "", 1))
      assert.matches("503, and the server asks for a wait of %d+ seconds", download("closed"))
      server.ask("/log")
      assert.matches("could not download.*500", download("broken", "", 1))
      assert.equal(("GET /broken/a.txt -\n"):rep(2), server.ask("/log"))
   end)

   it("checks its arguments", function()
      local url = ("http://127.0.0.1:%d/files/a.txt"):format(server.port)
      assert.raises("starts with http:// or https://", grain.data.download, "file://" .. folder)
      assert.raises("64 hexadecimal digits", grain.data.download, url, { sha256 = "abc" })
      assert.raises("is a folder", grain.data.download, url, { path = folder })
      assert.raises("a control character", grain.data.download, url, { token = "a\r\nb" })
   end)
end)
