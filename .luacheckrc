std = "luajit"
max_line_length = 110
self = false
-- lua/grain/core/next.lua says why.
files["lua"] = { not_globals = { "next", "pairs" } }
files["spec"] = { std = "+busted" }
-- The op table keeps one row to a line.
files["spec/ops/rows"] = { max_line_length = false }
-- The hosts' own globals.
files["examples/love"] = { globals = { "love" } }
files["examples/neovim"] = { read_globals = { "vim" } }
files["examples/nginx"] = { globals = { "ngx" } }
files["spec/real_hosts"] = { globals = { "love", "vim" } }
