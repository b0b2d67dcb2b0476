local serve = require "spec.support.serve"
local socket = require "socket"
local support = require "spec.models.support"
local system = require "spec.support.system"

local OLD, NEW = ("a"):rep(40), ("b"):rep(40)
local LOAD = "print(grain.models.from_pretrained(%q, { %s }).config.n_positions)"

describe("the hub's cache", function()
   local served, server, cache, entry

   setup(function()
      served = support.tiny_with({})
      server = serve(served)
   end)
   teardown(function()
      server.stop()
   end)
   before_each(function()
      system.write(served .. "/COMMIT", OLD)
      system.write(served .. "/config.json", system.read(support.TINY .. "/config.json"))
      cache = system.folder()
      entry = cache .. "/models--me--tiny"
      server.ask("/log")
   end)

   --- The command that runs Lua code with one of the server's routes as its hub.
   local function command(route, code, settings)
      local usual = "HF_TOKEN= HF_HUB_OFFLINE= HF_HUB_DOWNLOAD_TIMEOUT= no_proxy=127.0.0.1,localhost"
      usual = usual
         .. " GRAIN_DOWNLOAD_RETRIES=0 HF_HUB_DISABLE_IMPLICIT_TOKEN= HF_TOKEN_PATH="
         .. served
         .. "/token"
      local hub = ("HF_HUB_CACHE=%s HF_ENDPOINT=http://127.0.0.1:%d/%s/"):format(cache, server.port, route)
      return table.concat({ usual, hub, settings or "", system.lua(code) }, " ")
   end

   local function load(route, options, settings)
      return (system.run(command(route, LOAD:format("me/tiny", options or ""), settings)))
   end

   it("is laid out as Python's clients expect, and then needs no request", function()
      assert.matches(
         "downloading me/tiny/config.json\n.*downloading me/tiny/model.safetensors\n48\n$",
         load("files")
      )
      assert.equal(OLD, system.read(entry .. "/refs/main"))
      local weights = served .. "/model.safetensors"
      local link = system.run(("readlink %s/snapshots/%s/model.safetensors"):format(entry, OLD))
      assert.equal("../../blobs/" .. system.run("sha256sum " .. weights):sub(1, 64) .. "\n", link)
      assert.matches("GET /files/me/tiny/resolve/" .. OLD .. "/model.safetensors", server.ask("/log"))
      assert.equal("48\n", load("files"))
      assert.equal("", server.ask("/log"))
   end)

   it("lies under HF_HUB_CACHE, or HF_HOME, or XDG_CACHE_HOME, or the home folder", function()
      for settings, folder in pairs({
         ["HF_HOME=%s/a XDG_CACHE_HOME=%s"] = "/a/hub",
         ["HF_HOME= XDG_CACHE_HOME=%s/b"] = "/b/huggingface/hub",
         ["HF_HOME= XDG_CACHE_HOME= HOME=%s"] = "/.cache/huggingface/hub",
         ["HF_HOME='~/c' HOME=%s"] = "/c/hub",
      }) do
         assert.equal(
            "48\n",
            load("files", "progress = false", "HF_HUB_CACHE= " .. settings:format(cache, cache))
         )
         assert.same({ "models--me--tiny" }, system.list(cache .. folder))
      end
   end)

   it("follows redirects, and sends the token to the hub alone", function()
      assert.matches("48\n$", load("away", "", "HF_TOKEN=sesame"))
      local log = server.ask("/log")
      assert.matches("GET /away/%S+/model.safetensors Bearer sesame\nGET /store/model.safetensors %-\n", log)
      assert.not_matches("/store/%S+ Bearer", log)
      cache = system.folder()
      assert.matches("48\n$", load("moved", "", "HF_TOKEN=sesame"))
      assert.matches("GET /files/%S+/model.safetensors Bearer sesame", server.ask("/log"))
   end)

   it("says when a token is missing or wrong, and never prints it", function()
      assert.matches("it needs an HF_TOKEN (status 401)", load("private"), 1, true)
      for token, text in pairs({
         secret = "HF_TOKEN gives no access",
         ["secret\nX: y"] = "a control character",
      }) do
         local output = load("private", "", "HF_TOKEN=" .. system.quote(token))
         assert.matches(text, output)
         assert.not_matches("secret", output)
      end
      assert.matches("48\n$", load("private", "", "HF_TOKEN=sesame"))
   end)

   it("reads the stored token, and sends that to the hub alone too", function()
      local home = system.folder()
      local settings = "HF_TOKEN_PATH= HF_HOME=" .. home
      system.write(home .. "/token", "sesame\n")
      assert.matches(
         "withholds the token",
         load("private", "", settings .. " HF_HUB_DISABLE_IMPLICIT_TOKEN=1")
      )
      assert.matches("48\n$", load("away", "", settings))
      assert.matches("model.safetensors Bearer sesame\nGET /store/model.safetensors %-\n", server.ask("/log"))
   end)

   it("sends no token at all under HF_HUB_DISABLE_IMPLICIT_TOKEN", function()
      assert.matches("withholds", load("private", "", "HF_TOKEN=sesame HF_HUB_DISABLE_IMPLICIT_TOKEN=1"))
      assert.not_matches("sesame", server.ask("/log"))
   end)

   it("reads the other names that Python's clients have for its variables", function()
      assert.matches("TRANSFORMERS_OFFLINE is set", load("files", "", "TRANSFORMERS_OFFLINE=1"))
      local settings = "HF_HUB_CACHE= HUGGINGFACE_HUB_CACHE='${DISK}/old' HUGGING_FACE_HUB_TOKEN=sesame DISK="
      assert.equal("48\n", load("private", "", "HF_HUB_DISABLE_PROGRESS_BARS=1 " .. settings .. cache))
      assert.same({ "models--me--tiny" }, system.list(cache .. "/old"))
   end)

   it("gives the hub's reason for a refusal", function()
      for route, text in pairs({
         deleted = "no such folder, and the hub has no such model",
         gated = "the model is gated.*403: You are not in the authorized list",
         norevision = "the hub has no revision main",
         limited = "asks for a wait of 7200 seconds",
      }) do
         assert.matches(text, load(route, "", "GRAIN_DOWNLOAD_RETRIES=1"))
      end
   end)

   it("records that a file is absent only if a hub says that of the file", function()
      load("files")
      system.run("rm -r " .. entry .. "/.no_exist")
      system.write(served .. "/generation_config.json", "{}")
      for _, route in ipairs({ "nohub", "deleted", "private" }) do
         assert.matches("only the cached files.*48\n$", load(route))
      end
      os.remove(served .. "/generation_config.json")
      assert.same({ "blobs", "refs", "snapshots" }, system.list(entry))
      assert.equal("48\n", load("files")) -- a mirror, whose 404 has no headers
      assert.same({ "generation_config.json" }, system.list(entry .. "/.no_exist/" .. OLD))
   end)

   it("finds optional files and those in subfolders, and then needs no request", function()
      system.run("mkdir -p " .. served .. "/1_Pooling")
      system.write(served .. "/1_Pooling/config.json", '{ "size": 3 }')
      local code = [[require("grain.models.hub").read("x", "me/tiny", { progress = false }, function(source)
         print(source:optional_json("1_Pooling/config.json").size, source:optional_json("%s") ~= nil)
      end)]]
      local function read(file, settings)
         return (system.run(command("files", code:format(file), settings)))
      end
      assert.equal("3\tfalse\n", read("absent.json"))
      server.ask("/log")
      assert.equal("3\tfalse\n", read("absent.json"))
      assert.equal("3\tfalse\n", read("config.json", "HF_HUB_OFFLINE=1"))
      assert.matches("is not the name of a file inside", read("1_Pooling/../../x"))
      assert.equal("", server.ask("/log"))
      local closed = assert(socket.bind("127.0.0.1", 0))
      local nowhere = "HF_ENDPOINT=http://127.0.0.1:" .. select(2, closed:getsockname())
      closed:close()
      assert.matches("could not reach the hub.*\n3\tfalse\n$", read("config.json", nowhere))
   end)

   it("resumes what an earlier process left", function()
      for _ = 1, 4 do
         assert.matches("could not download", load("ranges"))
      end
      assert.matches("48\n$", load("ranges"))
      assert.matches("model.safetensors %- from %d+\n", server.ask("/log"))
      assert.equal(2, #system.list(entry .. "/blobs"))
   end)

   it("keeps nothing of a download that fails", function()
      for route, text in pairs({
         absent = "the hub has no config.json",
         broken = "could not download.*500",
         cut = "could not download.*remaining",
         wrong = "its checksum is",
         looping = "could not reach.*redirects",
         stalled = "could not download.*too slow",
         badtag = "lacks the commit and the checksum",
         badcommit = "lacks the commit and the checksum",
      }) do
         assert.matches(text, load(route, "", route == "stalled" and "HF_HUB_DOWNLOAD_TIMEOUT=1" or ""))
         assert.equal("", (system.run(("find %s -not -type d"):format(cache))))
      end
   end)

   it("cleans up after Ctrl-C and SIGTERM", function()
      local script = [[env %s & for _ in $(seq 600); do find %s -type f | grep -q . && break; sleep 0.1; done
         kill -%s $!; wait $!]]
      for signal, wanted in pairs({ INT = 1, TERM = 128 + 15 }) do
         local output, status =
            system.run(script:format(command("stalled", LOAD:format("me/tiny", "")), cache, signal))
         assert.same({ wanted, signal == "INT" }, { status, output:find("interrupted") ~= nil })
         assert.same({}, system.list(entry .. "/blobs"))
      end
   end)

   it("moves to a new commit only when a refresh succeeds, and fetches only what changed", function()
      load("files")
      system.write(served .. "/COMMIT", NEW)
      system.write(served .. "/config.json", system.read(served .. "/config.json") .. "\n")
      assert.matches("could not download", load("cut", "refresh = true"))
      assert.equal("48\n", load("absent"))
      assert.equal("grain: downloading me/tiny/config.json\n48\n", load("files", "refresh = true"))
      assert.equal(NEW, system.read(entry .. "/refs/main"))
      assert.equal("48\n", load("absent", ("revision = %q"):format(OLD)))
   end)

   it("takes a revision with slashes", function()
      load("files", "revision = 'refs/pr/1'")
      assert.matches("HEAD /files/me/tiny/resolve/refs%2Fpr%2F1/config.json", server.ask("/log"), 1, true)
      assert.equal(OLD, system.read(entry .. "/refs/refs/pr/1"))
   end)

   it("fetches again what was deleted", function()
      load("files")
      system.run(("rm %s/blobs/*"):format(entry))
      assert.matches("downloading.*48\n$", load("files"))
   end)

   it("makes no request under HF_HUB_OFFLINE", function()
      assert.matches("HF_HUB_OFFLINE is set.*has no config.json", load("files", "", "HF_HUB_OFFLINE=1"))
      assert.equal("", server.ask("/log"))
      load("files")
      assert.equal("48\n", load("files", "", "HF_HUB_OFFLINE=1"))
   end)

   it("finds the older files of a tokenizer that has no tokenizer.json", function()
      os.remove(served .. "/tokenizer.json")
      assert.matches("400 tokens", (system.run(command("files", "print(grain.models.tokenizer('me/tiny'))"))))
      assert.same({ "config.json", "merges.txt", "vocab.json" }, system.list(entry .. "/snapshots/" .. OLD))
   end)

   it("refuses names and revisions that could leave the cache or change the URL", function()
      for name in
         ("../nowhere me/.. /nowhere a/b/c me/ me/$(id) me/x;y me/x?y me/%2e a--b .hidden"):gmatch("%S+")
      do
         assert.matches("neither a folder nor a name", (system.run(command("files", LOAD:format(name, "")))))
      end
      assert.matches("'revision' must be a branch", load("files", "revision = '../../x'"))
      assert.same({ "", {} }, { server.ask("/log"), system.list(cache) })
   end)

   it("draws a bar on a terminal", function()
      local inner = "TERM=xterm " .. command("slow", LOAD:format("me/tiny", ""))
      local output = system.run(("script -qec %s /dev/null </dev/null"):format(system.quote(inner)))
      assert.matches("%[=+ *%]  [%d./]+ MB.*\r\27%[K48", output)
   end)
end)
